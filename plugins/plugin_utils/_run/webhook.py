"""Posts a message to a chat's incoming webhook, from a process of its own, so that a dead hook holds nobody up.

That process runs this file as a script, with the standard library only. It gets the URL and the text on its input.
"""

import json
import signal
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request

_PATIENCE = 5


class WebhookRequest:
    def __init__(self, url: str, text: str) -> None:
        with tempfile.TemporaryFile("w+") as request:
            json.dump([url, text], request)
            request.seek(0)
            self._process = subprocess.Popen(  # pylint: disable=consider-using-with
                [sys.executable, "-I", "-S", __file__],
                stdin=request,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                start_new_session=True,
            )

    def failure(self) -> str:
        """Waits, for a few seconds at most. Returns why the message was not delivered, in words that lack the URL."""
        why, _errors = self._process.communicate()
        if self._process.returncode == -signal.SIGALRM:
            return f"it did not answer within {_PATIENCE}s"
        return why.strip()


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would turn the POST into a GET, whose success says nothing."""

    def redirect_request(self, *_arguments: object, **_named: object) -> None:
        return None


def _post(url: str, text: str) -> str:
    try:
        request = urllib.request.Request(url, json.dumps({"text": text}).encode(), {"Content-Type": "application/json"})
        urllib.request.build_opener(_NoRedirects).open(request).close()
    except urllib.error.HTTPError as error:
        return f"it answered with status {error.code}"
    except Exception as error:  # pylint: disable=broad-except  # Its own words may quote the URL.
        cause = getattr(error, "reason", error)
        return f"it cannot be reached ({type(cause).__name__})"
    return ""


if __name__ == "__main__":
    signal.alarm(_PATIENCE)
    sys.stdout.write(_post(*json.load(sys.stdin)))
