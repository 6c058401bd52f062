"""Clients of a running site's console: plain HTTP, or Chromium."""

import os
import re
import shutil
from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import sync_playwright

from cloud_matcher.services import operators, sessions

_NO_NETWORK_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# An emulated GPU takes more CPU time than drawing without one.
_NO_GPU_FLAGS = ["--disable-gpu", "--disable-software-rasterizer"]


def create_invitation(harness, name, role="administrator"):
    if name not in [operator.name for operator in operators.list_operators(harness.context)]:
        operators.add_operator(harness.context, name, role)
    return sessions.create_invitation(harness.context, name)


def create_http_client(harness, **options):
    return httpx.Client(base_url=harness.site.settings.api_url, trust_env=False, **options)


@contextmanager
def open_session(harness, name, role="administrator", **options):
    with create_http_client(harness, **options) as http:
        code = create_invitation(harness, name, role).code
        http.post("/session/invitation", json={"code": code}).raise_for_status()
        add_csrf_header(http)
        yield http


def add_csrf_header(http):
    http.headers["x-csrf-token"] = re.search(r'data-csrf="(\w+)', http.get("/account").text)[1]


@contextmanager
def launch_chromium(*arguments):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on PATH")
    with sync_playwright() as playwright:
        flags = [*_NO_NETWORK_FLAGS, *_NO_GPU_FLAGS, "--no-proxy-server", *arguments]
        yield playwright.chromium.launch(executable_path=program, args=flags)


def open_console(browser, harness, name, role="administrator", **options):
    page = browser.new_context(base_url=harness.site.settings.api_url, **options).new_page()
    page.goto(create_invitation(harness, name, role).format_link(""))
    page.get_by_role("button", name="Sign in").click()
    page.wait_for_url("**/account")
    return page
