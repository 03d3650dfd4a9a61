"""Tools for the document API. They run in the user's workspace, and the token that they see is a placeholder."""

import os
from pathlib import Path

import httpx

from hermes_runner import tool

api = httpx.Client(base_url="http://127.0.0.1:8766", timeout=10)


def request(method, path, **options):
    headers = {"Authorization": f"Bearer {os.environ['LIBRARY_TOKEN']}"}
    return api.request(method, path, headers=headers, **options).raise_for_status().json()


@tool(toolset="library")
def publish_document(name: str) -> dict:
    """Publish a text file that the user has uploaded."""
    return request("POST", "/documents", json={"name": name, "text": Path(name).read_text("utf-8-sig")})


@tool(toolset="library")
def delete_document(name: str) -> dict:
    """Delete one of the user's published documents."""
    return request("DELETE", "/documents", params={"name": name})


@tool(toolset="figures")
def page_views() -> list[dict]:
    """A year's views of the user's pages, as rows of day, page and views. There are thousands, so call it from code."""
    return request("GET", "/views")
