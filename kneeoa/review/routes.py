"""The page, and what it asks the server."""

import json
import secrets
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from kneeoa.errors import UserError
from kneeoa.imaging.images import read_image
from kneeoa.inference.predict import grade_row
from kneeoa.review.adapting import Adapting
from kneeoa.review.answers import ANSWERS, Outdated
from kneeoa.review.guard import refusal
from kneeoa.review.pictures import heatmap
from kneeoa.review.reading import Reading, View
from kneeoa.review.uploads import Dropped, received

_PAGE = Path(__file__).with_name("page")
_SCRIPTS = ("server", "viewer", "panels", "app")
_POLICY = (
    "default-src 'none'; script-src 'nonce-{0}'; style-src 'nonce-{0}'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_MOST_AHEAD = 5


def _known(grade: str) -> str:
    if grade not in ANSWERS:
        raise ValueError(f"must be one of {ANSWERS}")
    return grade


class _Given(BaseModel):
    grade: Annotated[str, AfterValidator(_known)]
    was: str


class _Asked(View):
    after: str = ""
    count: int = 1
    wait: bool = False


def _asked(request: Request) -> _Asked:
    return _Asked.model_validate(dict(request.query_params))


def page(request: Request) -> Response:
    """One document, so that nothing is served without the token."""
    nonce, text = secrets.token_hex(16), (_PAGE / "index.html").read_text("utf-8")
    style = (_PAGE / "style.css").read_text("utf-8")
    script = "\n".join((_PAGE / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    text = text.replace("<style></style>", f'<style nonce="{nonce}">{style}</style>')
    text = text.replace(
        "<script></script>", f'<script type="module" nonce="{nonce}">{script}</script>'
    )
    return HTMLResponse(text, headers={"Content-Security-Policy": _POLICY.format(nonce)})


class _Routes:
    def __init__(self, reading: Reading, dropped: Dropped):
        self._reading, self._library, self._dropped = reading, reading.library, dropped
        self._adapting = Adapting(reading.library, reading.answers)

    def _at(self, request: Request) -> tuple[int, int]:
        film, index = request.path_params["film"], request.path_params["index"]
        if film >= len(self._library.films) or index >= len(self._library.found(film)):
            raise HTTPException(404, "There is no such knee.")
        return film, index

    def state(self, request: Request) -> Response:
        library, answers = self._library, self._reading.answers
        return JSONResponse(
            {
                "reader": answers.reader + " (a further reader)" * answers.beside,
                "model": library.grader.name if library.is_ready else "",
                "films": len(library.films),
                "graded": len(library.graded),
                "failure": library.failure,
                "synthetic": library.is_ready and library.grader.synthetic,
                "agreement": self._reading.agreement(),
                "adaptation": self._adapting.state,
            }
        )

    def knees(self, request: Request) -> Response:
        return JSONResponse(self._reading.listing(_asked(request)))

    def upcoming(self, request: Request) -> Response:
        asked = _asked(request)
        count = min(max(asked.count, 1), _MOST_AHEAD)
        return JSONResponse(self._reading.upcoming(asked, asked.after, count))

    def knee(self, request: Request) -> Response:
        asked = _asked(request)
        return JSONResponse(self._reading.knee(*self._at(request), asked.blind, asked.wait))

    def picture(self, request: Request) -> Response:
        (film, index), whole = self._at(request), request.url.path.endswith("/film")
        if not (pictures := self._library.opened(film).pictures):
            return Response(status_code=204)
        greys = pictures[0 if whole else 1 + index].greys
        about = {"X-Width": str(greys.shape[1]), "X-Box": json.dumps(pictures[1 + index].box)}
        return Response(greys.tobytes(), headers=about, media_type="application/octet-stream")

    def heatmap(self, request: Request) -> Response:
        film, index = self._at(request)
        if not self._reading.knee(film, index, _asked(request).blind, wait=True)["model"]:
            raise UserError("The heatmap comes with the model's grade.")
        square = self._library.opened(film).knees[index][1][0]
        if not (png := heatmap(self._library.grader, self._library.grades(film)[index], square)):
            raise UserError("This model's network has no heatmap.")
        return Response(png, media_type="image/png")

    async def answer(self, request: Request) -> Response:
        given = _Given.model_validate_json(await request.body())
        at = await run_in_threadpool(self._at, request)
        await run_in_threadpool(self._reading.answer, *at, given.grade, given.was)
        return Response(status_code=204)

    def _keep(self, file: Path) -> dict[str, str]:
        read_image(file)  # What cannot be read is not kept.
        if (number := self._library.holding(file)) is None:
            number = self._library.add(self._dropped.keep(file))
        return {"id": f"{number}/0"}

    async def drop(self, request: Request) -> Response:
        async with received(request) as file:
            return JSONResponse(await run_in_threadpool(self._keep, file))

    def _grade(self, file: Path) -> list[dict[str, Any]]:
        grader = self._library.grader
        grades = grader.answer(grader.finder.knees(file))
        rows = [
            grade_row(grade, len(grader.task.classes)) | {"path": file.name} for grade in grades
        ]
        return [
            {k: float(str(v)) if k[:2] == "p_" and v else v for k, v in row.items()} for row in rows
        ]

    async def grade(self, request: Request) -> Response:
        async with received(request) as file:
            return JSONResponse({"knees": await run_in_threadpool(self._grade, file)})

    def adapt(self, request: Request) -> Response:
        self._adapting.start()
        return Response(status_code=202)

    def grades(self, request: Request) -> Response:
        name = {"Content-Disposition": 'attachment; filename="grades.csv"'}
        return Response(self._reading.grades_file(), headers=name, media_type="text/csv")


def _refused(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail)
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return refusal(400, f"{'.'.join(map(str, first['loc']))}: {first['msg']}")
    status = 409 if isinstance(error, Outdated) else 400 if isinstance(error, UserError) else 500
    return refusal(status, str(error))


def application(reading: Reading, dropped: Dropped) -> Starlette:
    own, knee = _Routes(reading, dropped), "/api/knees/{film:int}/{index:int}"
    reads = {
        "/": page,
        "/api/state": own.state,
        "/api/knees": own.knees,
        "/api/upcoming": own.upcoming,
        "/api/grades.csv": own.grades,
        knee: own.knee,
        f"{knee}/film": own.picture,
        f"{knee}/picture": own.picture,
        f"{knee}/heatmap": own.heatmap,
    }
    writes: dict[str, Any] = {
        f"{knee}/answer": own.answer,
        "/api/films": own.drop,
        "/api/grade": own.grade,
        "/api/adapt": own.adapt,
    }
    routes = [Route(path, call) for path, call in reads.items()]
    routes += [Route(path, call, methods=["POST"]) for path, call in writes.items()]
    errors = (HTTPException, ValidationError, UserError, OSError)
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(errors, _refused))
