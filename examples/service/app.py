"""An agent for many users. Each has their own files, Python, workers and token, and approves their own deletions."""

import asyncio
import hashlib
import os
import weakref
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

import httpx
from fastapi import Body, Depends, FastAPI, HTTPException, Request, Response, UploadFile
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults
from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter

from hermes_runner import Runner, RunnerError, Session
from hermes_runner.adapters import pydantic_ai_tools

HERE = Path(__file__).parent
CONVERSATIONS = HERE / "conversations"
LIBRARY = "http://127.0.0.1:8766"
TOOLSETS = ["library", "figures", "code_execution"]
INSTRUCTIONS = "The user's uploads are in your working folder. Save charts and spreadsheets there for them to download."

turns = weakref.WeakValueDictionary()  # It has a lock for each user whose turn is under way.


@asynccontextmanager
async def lifespan(app: FastAPI):
    CONVERSATIONS.mkdir(exist_ok=True)
    # The runner has no approver, so a call that needs approval pauses the agent.
    async with Runner(HERE, TOOLSETS) as runner, httpx.AsyncClient(base_url=LIBRARY) as library:
        yield {"runner": runner, "library": library}


app = FastAPI(lifespan=lifespan)


async def signed_in(request: Request, bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]):
    """The session is never closed, so its workers are still warm at the user's next request."""
    response = await request.state.library.get("/me", headers={"Authorization": f"Bearer {bearer.credentials}"})
    if response.is_error:
        raise HTTPException(401, "The library doesn't know this token.")
    return request.state.runner.session(response.json(), env={"LIBRARY_TOKEN": bearer.credentials})


User = Annotated[Session, Depends(signed_in)]


class Reply(BaseModel):
    text: str = ""
    files: list[str] = []  # all that the user can download
    to_approve: dict[str, str] = {}  # the calls that wait for the user, by id


@app.post("/files")
def upload(user: User, file: UploadFile) -> list[str]:
    try:
        user.write_file(file.filename, file.file)
    except RunnerError as error:
        raise HTTPException(400, str(error)) from None
    return user.list_files()


@app.get("/files/{path:path}")
def download(user: User, path: str) -> Response:
    """The model's code may have written it, so no browser should show it as a page of this site."""
    try:
        content = user.read_file(path)
    except (FileNotFoundError, RunnerError):
        raise HTTPException(404, "There is no such file.") from None
    return Response(content, media_type="application/octet-stream", headers={"Content-Disposition": "attachment"})


@app.post("/messages")
async def send(user: User, text: Annotated[str, Body(embed=True)]) -> Reply:
    return await take_turn(user, text, {})


@app.post("/approvals")
async def approve(user: User, answers: dict[str, bool]) -> Reply:
    return await take_turn(user, None, answers)


async def take_turn(user: Session, text: str | None, answers: dict[str, bool]) -> Reply:
    async with turns.setdefault(user.id, asyncio.Lock()):
        history = load(user)
        waiting = unanswered(history)
        if answers.keys() != waiting or not (text or answers):
            raise HTTPException(409, f"The calls that wait for an answer are: {', '.join(waiting) or 'none'}.")

        agent = Agent(os.environ["MODEL"], tools=pydantic_ai_tools(user), output_type=[str, DeferredToolRequests])
        results = DeferredToolResults(approvals=answers) if answers else None
        run = await agent.run(text, message_history=history, deferred_tool_results=results, instructions=INSTRUCTIONS)
        save(user, run.all_messages())

    if isinstance(run.output, str):
        return Reply(text=run.output, files=await asyncio.to_thread(user.list_files))
    calls = run.output.approvals
    return Reply(to_approve={call.tool_call_id: f"{call.tool_name} {call.args_as_json_str()}" for call in calls})


def unanswered(history: list[ModelMessage]) -> set[str]:
    """The ids of the model's latest calls that have no result yet."""
    ids = set()
    for part in (part for message in history for part in message.parts):
        if part.part_kind == "tool-call":
            ids.add(part.tool_call_id)
        elif part.part_kind in ("tool-return", "retry-prompt"):
            ids.discard(part.tool_call_id)
    return ids


def conversation(user: Session) -> Path:
    """It is outside the user's workspace, where a tool could rewrite it."""
    return CONVERSATIONS / f"{hashlib.sha256(user.id.encode()).hexdigest()}.json"


def load(user: Session) -> list[ModelMessage]:
    file = conversation(user)
    return ModelMessagesTypeAdapter.validate_json(file.read_bytes()) if file.exists() else []


def save(user: Session, messages: list[ModelMessage]) -> None:
    draft = conversation(user).with_suffix(".draft")
    draft.write_bytes(ModelMessagesTypeAdapter.dump_json(messages))
    draft.replace(conversation(user))
