"""A stand-in for a document API, which keeps each user's documents in memory."""

import random
from datetime import date, timedelta
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, HTTPException

USERS = {"Bearer alices-token": "alice", "Bearer bobs-token": "bob"}
PAGES = ["billing", "careers", "install", "pricing", "security", "tutorial"]
documents = {user: {} for user in USERS.values()}
app = FastAPI()


@app.get("/me")
def me(authorization: Annotated[str, Header()]) -> str:
    if authorization not in USERS:
        raise HTTPException(401, "This token is unknown.")
    return USERS[authorization]


User = Annotated[str, Depends(me)]


@app.get("/documents")
def read(user: User) -> dict[str, str]:
    return documents[user]


@app.post("/documents")
def publish(user: User, name: Annotated[str, Body()], text: Annotated[str, Body()]) -> dict[str, str]:
    documents[user][name] = text
    return {"published": name}


@app.delete("/documents")
def delete(user: User, name: str) -> dict[str, str]:
    if documents[user].pop(name, None) is None:
        raise HTTPException(404, "There is no such document.")
    return {"deleted": name}


@app.get("/views")
def views(user: User) -> list[dict[str, str | int]]:
    """Made-up figures for a year, which differ between users."""
    chance = random.Random(user)
    days = [date(2026, 1, 1) + timedelta(number) for number in range(365)]
    return [{"day": str(day), "page": page, "views": chance.randrange(100)} for day in days for page in PAGES]
