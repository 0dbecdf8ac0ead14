#!/bin/sh
# The browser that Playwright's launch() finds. In a sandbox it gets the run's proxy and CA, and keeps
# Chromium's own sandbox, which Playwright turns off by default.
flags=/tmp/sandbox/chromium-flags
if [ -f "$flags" ]; then
    for argument; do
        shift
        [ "$argument" = --no-sandbox ] || set -- "$@" "$argument"
    done
    while IFS= read -r flag; do
        set -- "$@" "$flag"
    done <"$flags"
fi
exec /usr/lib/chromium/chromium-headless-shell "$@"
