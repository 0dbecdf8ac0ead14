"""Where the cluster is and who we are there: what `kubectl` would use, or else this Pod's service account."""

import logging
import os
import ssl
import tempfile
import threading
from dataclasses import dataclass, field

from kubernetes import config
from kubernetes.client import Configuration

from browser_runner.errors import RunnerError
from browser_runner.terminal import one_line

_USUAL_FILE = "~/.kube/config"
# The library keeps one table of its temporary files for all threads.
_LOADING = threading.Lock()


@dataclass(frozen=True, slots=True)
class Credentials:
    url: str
    tls: ssl.SSLContext
    server_name: str | None
    proxy: str | None
    headers: dict[str, str] = field(repr=False)


class _Unusable(Exception):
    """With a cause that may be shown."""


class _PluginLog(logging.Handler):
    """When a credential plugin fails, the library only logs that, and goes on as nobody."""

    failure = ""

    def emit(self, record: logging.LogRecord) -> None:
        if record.funcName == "_load_from_exec_plugin":
            self.failure = record.getMessage()


def load_credentials() -> Credentials:
    """May run the kubeconfig's credential plugin."""
    found = Configuration()
    found.proxy = None  # HTTPS_PROXY is for sites. A kubeconfig names its own.
    file = os.environ.get("KUBECONFIG")
    has_file = file or os.path.exists(os.path.expanduser(_USUAL_FILE))  # noqa: PTH110, PTH111 - these never raise
    in_cluster = not has_file and "KUBERNETES_SERVICE_HOST" in os.environ
    # The library writes a kubeconfig's keys to files. They are gone again when this block ends.
    with _LOADING, tempfile.TemporaryDirectory() as scratch:
        logging.root.addHandler(plugin := _PluginLog())
        try:
            if in_cluster:
                config.load_incluster_config(found)
            else:
                config.load_kube_config(file or _USUAL_FILE, None, found, False, temp_file_path=scratch)
            if plugin.failure:
                raise _Unusable(f"its credential plugin failed: {plugin.failure}")
            # The token and every page would cross the network in clear.
            if not found.host.lower().startswith("https://"):
                raise _Unusable("its server's address does not start with https://")
            token = found.get_api_key_with_prefix("BearerToken")
            headers = {"authorization": token.strip()} if token else {}
            return Credentials(found.host, _tls(found), found.tls_server_name, found.proxy, headers)
        except Exception as error:
            raise RunnerError(_advice(error, in_cluster, file)) from None
        finally:
            logging.root.removeHandler(plugin)


def _tls(found: Configuration) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=found.ssl_ca_cert)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Kubernetes does not ask it, and older clusters' CAs fail it.
    if not found.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if found.cert_file:
        context.load_cert_chain(found.cert_file, found.key_file)
    return context


def _advice(error: Exception, in_cluster: bool, file: str | None) -> str:
    # Other errors, such as YAML's, quote the file, which holds keys.
    may_show = isinstance(error, config.ConfigException | _Unusable)
    cause = one_line(str(error))[:300].rstrip(".") if may_show else "it is malformed"
    if in_cluster:
        return f"This Pod's service account cannot be used: {cause}. Mount its token, or set KUBECONFIG."
    where = f"{one_line(file)} (KUBECONFIG)" if file else _USUAL_FILE
    return f"The kubeconfig {where} cannot be used: {cause}. Check that `kubectl version` works."
