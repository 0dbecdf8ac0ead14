"""A list whose one form serves both its search box and its bulk actions sends its anti-CSRF token with each search.

A search does not need the token, so it is sent without. That opens nothing: a job could have left the token out
itself, and a site refuses an action that comes without one.
"""

from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import unquote_plus

from browser_runner_proxy.http import HttpRequest
from browser_runner_proxy.policy.parsing.fields import Field
from browser_runner_proxy.policy.tripwires import table
from browser_runner_proxy.policy.tripwires.trip import word_set
from browser_runner_proxy.policy.tripwires.words import is_action_field, is_csrf_field, split_words

_SEARCH_FIELDS = word_set(table.SEARCH_FIELDS)
_NOTHING_CHOSEN = {"", "-1"}


def is_list_search(fields: Sequence[Field]) -> bool:
    """Whether the form has a search box and a menu of actions, with no action chosen and no row ticked."""
    # A longer name, such as `filter_action`, is a button's.
    chosen = {field.text for field in fields if is_action_field(field.name) and len(split_words(field.name)) == 1}
    has_rows = any("[" in field.name for field in fields)
    has_search_box = any(field.name in _SEARCH_FIELDS for field in fields)
    return has_search_box and bool(chosen) and chosen <= _NOTHING_CHOSEN and not has_rows


def without_tokens(http: HttpRequest) -> HttpRequest:
    kept = [part for part in http.query.split("&") if not is_csrf_field(unquote_plus(part.partition("=")[0]))]
    return replace(http, target=f"{http.path}?{'&'.join(kept)}")
