"""Which addresses may be dialled. An IPv6 address that carries an IPv4 one is judged as both."""

from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address, ip_network

from browser_runner_proxy.http import Origin
from browser_runner_proxy.policy.decision import Reason
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.sites import ip_literal, is_local_name

type Address = IPv4Address | IPv6Address

_FORBIDDEN = tuple(
    ip_network(network)
    for network in (
        *("0.0.0.0/8", "::/128"),  # This host, under another name.
        *("169.254.0.0/16", "fe80::/10"),  # Link-local, where most clouds keep their metadata service.
        *("224.0.0.0/4", "255.255.255.255/32", "ff00::/8"),  # Multicast and broadcast.
        "100.100.100.200/32",  # Alibaba Cloud
        "168.63.129.16/32",  # Azure
        *("192.0.0.192/32", "fd00:c1::a9fe:a9fe/128"),  # Oracle Cloud
        "fd00:ec2::/32",  # AWS
        "fd20:ce::254/128",  # Google Cloud
        "fd00:a9fe:a9fe::1/128",  # Akamai
        "fd00:42::42/128",  # Scaleway
    )
)
_METADATA_NAMES = frozenset({"metadata.google.internal", "metadata.goog", "instance-data.ec2.internal"})
# Not on the internet, though some versions of `ipaddress` call them global.
_ALSO_PRIVATE = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "fec0::/10", "64:ff9b:1::/48", "3fff::/20")))
# The last 32 bits are an IPv4 address: mapped, compatible, translated, and the two prefixes of NAT64.
_CARRIERS = tuple(map(ip_network, ("::ffff:0:0/96", "::/96", "::ffff:0:0:0/96", "64:ff9b::/96", "64:ff9b:1::/96")))
_ISATAP = (0x00005EFE, 0x02005EFE)


def refuse_address(policy: Policy, origin: Origin, address: Address, *, pinned: bool) -> Reason | None:
    """Why this origin may not be reached at this address, if it may not. `pinned`: the operator gave the address."""
    if is_forbidden(address) or is_forbidden_host(origin.host):
        return Reason.FORBIDDEN_ADDRESS
    if pinned or _is_public(address) or _may_be_private(policy, origin):
        return None
    return Reason.PRIVATE_ADDRESS


def is_forbidden(address: Address) -> bool:
    return any(meant in network for meant in (address, *_carried(address)) for network in _FORBIDDEN)


def is_forbidden_host(host: str) -> bool:
    """What can be told without a look-up."""
    address = ip_literal(host)
    return is_forbidden(address) if address else host in _METADATA_NAMES


def _is_public(address: Address) -> bool:
    if any(address in network for network in _ALSO_PRIVATE):
        return False
    carried = list(_carried(address))
    # On a network with only IPv6, public sites are reached through NAT64: there, the carried address decides.
    is_wrapper = any(address in network for network in _CARRIERS)
    return (is_wrapper or address.is_global) and all(map(_is_public, carried)) and not address.is_loopback


def _may_be_private(policy: Policy, origin: Origin) -> bool:
    if any(site.matches(origin) for site in policy.private):
        return True
    # `*` means public sites, so it lends this to none of them.
    listed = (*policy.allow, *policy.assets, *policy.tunnel)
    is_named = any(site.matches(origin) for site in listed if not site.is_everything)
    return is_local_name(origin.host) or (is_named and ip_literal(origin.host) is not None)


def _carried(address: Address) -> Iterator[IPv4Address]:
    if isinstance(address, IPv4Address) or int(address) <= 1:
        return
    if any(address in network for network in _CARRIERS) or int(address) >> 32 & 0xFFFFFFFF in _ISATAP:
        yield IPv4Address(address.packed[-4:])
    if address.sixtofour:
        yield address.sixtofour
    yield from address.teredo or ()
