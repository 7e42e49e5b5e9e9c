"""A worker that is allocated one job at a time, as in {"primes_below": 1000}. It needs only the standard library."""

import http.client
import json
import os
import signal
import socket
import sys
import time


class Conflict(Exception):
    """The signal came too late: the pod is stopping, or the allocation is over."""


class Contract(http.client.HTTPConnection):
    def connect(self):
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(os.path.join(os.environ["ZAROZ_DIR"], "signal.sock"))


def call(method, path, body=None):
    """Returns the unit's state, and waits while the node's agent is away."""
    while True:
        contract = Contract("zaroz")
        try:
            contract.request(method, path, body and json.dumps(body))
            response = contract.getresponse()
            answer = json.load(response)
            if response.status == 200:
                return answer
            if response.status == 409:
                raise Conflict(answer["error"]["message"])
            if response.status != 503:
                raise RuntimeError(answer["error"]["message"])
        except (OSError, http.client.HTTPException):
            pass
        finally:
            contract.close()
        time.sleep(0.1)


def work(job):
    limit = job.get("primes_below") if isinstance(job, dict) else None
    if not isinstance(limit, int) or not 2 <= limit <= 10_000_000:
        return 'the job must be {"primes_below": N}, with N from 2 to 10000000'
    prime = bytearray([0, 0]) + bytearray([1]) * (limit - 2)
    for n in range(2, int(limit**0.5) + 1):
        prime[n * n :: n] = bytes(len(range(n * n, limit, n)))
    return f"{sum(prime)} primes below {limit}"


def serve_one():
    state = call("GET", "/state")
    while state["allocation"] is None:
        state = call("GET", f"/state?after={state['version']}")
    # Busy stops the allocation's time to live. Its answer says whether that was in time.
    state = call("POST", "/signals/busy")
    if state["allocation"] is None:
        call("POST", "/signals/idle")
        return
    print(work(state["user_data"]), flush=True)
    call("POST", "/signals/release", {"generation": state["allocation"]["generation"]})


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    call("POST", "/signals/ready")
    while True:
        try:
            serve_one()
        except Conflict as late:
            print(late, flush=True)
            call("POST", "/signals/idle")


if __name__ == "__main__":
    main()
