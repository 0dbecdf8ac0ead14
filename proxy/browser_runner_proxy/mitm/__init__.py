"""HTTP/1, HTTP/2 and TLS interception on mitmproxy's protocol layers. Nothing here decides anything."""
