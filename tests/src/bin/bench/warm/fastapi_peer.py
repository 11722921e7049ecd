"""FastAPI on one uvicorn process, with the gateway's paths and bodies. Arguments: PORT [MODEL]."""

import shutil
import sys
from pathlib import Path

import uvicorn
from fastapi import FastAPI, UploadFile
from fastapi.responses import FileResponse, JSONResponse
from pydantic import BaseModel


class Inputs(BaseModel):  # type: ignore[misc, unused-ignore]
    text: str


class Call(BaseModel):  # type: ignore[misc, unused-ignore]
    inputs: Inputs


# A ready response skips FastAPI's checking and converting of what a function returns.
async def echo(call: Call) -> JSONResponse:
    return JSONResponse({"text": call.inputs.text})


# A plain function runs in a thread, so that calls use every core.
def embed(call: Call) -> JSONResponse:
    return JSONResponse(model.embed(call.inputs.text))


def copy(data: UploadFile) -> FileResponse:
    path = Path(__file__).with_suffix(".copy")
    with path.open("wb") as file:
        shutil.copyfileobj(data.file, file)
    return FileResponse(path)


app = FastAPI()
if len(sys.argv) > 2:
    from embed import Model

    model = Model(sys.argv[2])
    app.post("/processes/embed/execution")(embed)
else:
    app.post("/processes/echo/execution")(echo)
    app.post("/processes/copy/execution")(copy)

uvicorn.run(
    app,
    host="127.0.0.1",
    port=int(sys.argv[1]),
    loop="uvloop",
    http="httptools",
    access_log=False,
)
