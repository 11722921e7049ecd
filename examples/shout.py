"""A worker that answers each job with its stdin in capitals. See docs/workers.md."""

import json

with open(3, "rb") as requests, open(4, "w") as replies:
    # Load what is slow here, once.
    print(json.dumps({"ready": True}), file=replies, flush=True)
    for line in requests:
        job = json.loads(line)
        reply = {"id": job["id"], "stdout": job["stdin"].upper() + "\n"}
        print(json.dumps(reply), file=replies, flush=True)
