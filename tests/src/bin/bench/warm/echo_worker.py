"""A worker that gives back its inputs.

sleep=SECONDS  waits in each job
take=MIB       holds memory from its start
note=FILE      adds its process id to a file as soon as it runs
"""

import json
import os
import sys
import time

flags = dict(flag.split("=", 1) for flag in sys.argv[1:])
if "note" in flags:
    with open(flags["note"], "a") as starts:
        print(os.getpid(), file=starts)
held = b"x" * (int(flags.get("take", 0)) << 20)
pause = float(flags.get("sleep", 0))

with open(3, "rb") as requests, open(4, "w") as replies:
    print(json.dumps({"ready": True}), file=replies, flush=True)
    for line in requests:
        job = json.loads(line)
        inputs = json.loads(job["stdin"])
        if pause:
            time.sleep(pause)
        reply = {"id": job["id"], "stdout": json.dumps({"text": inputs["text"]})}
        print(json.dumps(reply), file=replies, flush=True)
