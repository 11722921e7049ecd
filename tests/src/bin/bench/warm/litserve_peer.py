"""LitServe with two workers, with the gateway's path and body. Arguments: PORT [fast]."""

import sys

from litserve import LitAPI, LitServer


class Echo(LitAPI):  # type: ignore[misc, unused-ignore]
    def predict(self, call: dict[str, dict[str, str]]) -> dict[str, str]:
        return {"text": call["inputs"]["text"]}


if __name__ == "__main__":
    fast = "fast" in sys.argv
    api = Echo(api_path="/processes/echo/execution")
    server = LitServer(
        api, accelerator="cpu", devices=1, workers_per_device=2, fast_queue=fast
    )
    server.run(
        host="127.0.0.1",
        port=int(sys.argv[1]),
        generate_client_file=False,
        access_log=False,
    )
