#!/bin/sh
# The browser that Playwright's launch() finds. In a sandbox it gets the run's proxy, CA, zone and language,
# and keeps Chromium's own sandbox, which Playwright turns off by default.
flags=/tmp/sandbox/chromium-flags
if [ -f "$flags" ]; then
    for argument; do
        shift
        [ "$argument" = --no-sandbox ] || set -- "$@" "$argument"
    done
    while IFS= read -r line; do
        case "$line" in
        --*) set -- "$@" "$line" ;;
        *) export "$line" ;;
        esac
    done <"$flags"
    # For evidence.js.
    case "$*" in *--remote-debugging-port*) ;; *) set -- "$@" --remote-debugging-port=0 ;; esac
fi
exec /usr/lib/chromium/chromium-headless-shell "$@"
