"""The dashboard's routes, and what every one of them checks and sends."""

from functools import partial
from importlib.resources import files

from quart import Blueprint, Response, request

from omniroute.base.errors import Refusal, not_found
from omniroute.web.dashboard import additions, control, routing, traffic
from omniroute.web.dashboard.pages import ROOT, PageServer, draw, draw_refusal
from omniroute.web.dashboard.sign_in import VISIT_LIFE_MS, SignIn, same
from omniroute.web.rest import caller, json, refusal_of, visit

PAGES = (*traffic.PAGES, *routing.PAGES, *control.PAGES, *additions.PAGES)
_FILES = {"style.css": "text/css", "script.js": "text/javascript", "icon.svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
_CURE = "Run `omniroute dashboard` for a new link."


def routes(sign_in: SignIn, port: int) -> list[Blueprint]:
    links, pages = Blueprint("links", __name__), Blueprint("dashboard", __name__, url_prefix=ROOT)
    cookie_name, server = f"omniroute-{port}", PageServer()

    @links.post("/api/dashboard/links")
    async def new_link() -> Response:
        return json({"path": f"{ROOT}/sign-in?code={sign_in.new_code(caller())}"}, 201)

    @pages.before_request
    async def admit() -> None:
        if not visit().local:
            raise Refusal(401, "LOCAL_ONLY", "The dashboard is for this machine only. From another, use an SSH tunnel.")
        if request.endpoint in ("dashboard.enter", "dashboard.file"):
            return
        if (known := sign_in.recognise(request.cookies.get(cookie_name, ""))) is None:
            raise Refusal(401, "AUTH_001", f"You are not signed in. {_CURE}")
        if request.method == "POST" and not same((await request.form).get("csrf", ""), known.csrf_token):
            raise Refusal(403, "csrf", f"Nothing was changed: this browser lacks the token for that. {_CURE}")

    @pages.get("/sign-in")
    async def enter() -> Response:
        if (given := sign_in.redeem(request.args.get("code", ""))) is None:
            raise Refusal(401, "AUTH_001", f"This link has been used, or is over five minutes old. {_CURE}")
        reply = await draw("sign_in", csrf_token=given.csrf_token, signed_in=False)
        reply.set_cookie(cookie_name, given.cookie, VISIT_LIFE_MS // 1000, path=ROOT, httponly=True, samesite="Strict")
        return reply

    @pages.post("/sign-out")
    async def leave() -> Response:
        reply = await draw("refusal", message=f"You are signed out. {_CURE}", signed_in=False)
        reply.delete_cookie(cookie_name, path=ROOT)
        return reply

    @pages.get(f"/static/<any({', '.join(_FILES)}):name>")
    async def file(name: str) -> Response:
        return Response(files(__package__).joinpath("static", name).read_bytes(), mimetype=_FILES[name])

    @pages.get("/<path:other>")
    async def unknown(other: str) -> Response:
        raise not_found("There is no such page.")

    pages.add_url_rule("/live", view_func=traffic.live)
    for each in PAGES:
        methods = ["GET", *["POST"] * bool(each.actions)]
        pages.add_url_rule(each.rule, each.template, partial(server.serve, each), methods=methods)

    @pages.errorhandler(Exception)
    async def refuse(error: Exception) -> Response:
        return await draw_refusal(refusal_of(error))

    @pages.after_request
    async def protect(reply: Response) -> Response:
        reply.headers.update(_HEADERS)
        return reply

    return [links, pages]
