"""`kneeoa review`: serving the page on this computer."""

import os
import socket
import threading
import webbrowser
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import uvicorn

from kneeoa.errors import UserError, listing
from kneeoa.imaging.tags import TagKind
from kneeoa.inference.finder import find_images
from kneeoa.review.answers import Answers, Shown
from kneeoa.review.guard import Guard
from kneeoa.review.library import Library
from kneeoa.review.reading import Reading
from kneeoa.review.routes import application
from kneeoa.review.uploads import Dropped
from kneeoa.terminal import log


def serve(
    paths: Sequence[Path],
    labels: Path,
    announce: Callable[[str], None],
    *,
    reader: str,
    model: Path,
    device: str,
    ignored: list[TagKind],
    port: int,
    browser: bool,
) -> None:
    """Calls `announce` with the link, and serves until it is interrupted."""
    if missing := [path for path in paths if not path.expanduser().exists()]:
        raise UserError(f"These are missing:{listing(missing)}")
    films = find_images(Path(os.path.realpath(path.expanduser())) for path in paths)
    answers = Answers(labels, reader)
    answers.require_in_place(films)
    dropped = Dropped(answers.path)
    with (
        socket.create_server(("127.0.0.1", port)) as listener,
        closing(Library([*films, *dropped.films()], model, device, ignored)) as library,
    ):
        # asyncio does not set this on a socket of its caller's, and each reply would wait 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        reading = Reading(library, answers, Shown(answers.path, reader))
        guard = Guard(application(reading, dropped), port := listener.getsockname()[1])
        announce(f"http://127.0.0.1:{port}/?token={guard.token}")
        if answers.beside:
            log.info(f"{reader} is a further reader, whose grades go under {answers.column}.")
        if browser:
            link = f"http://127.0.0.1:{port}/?ticket={guard.ticket}"
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
        else:
            guard.ticket = ""
        for film, _ in answers.given():
            library.vet(film)
        library.start()
        config = uvicorn.Config(
            guard,
            lifespan="off",
            ws="none",
            log_level="warning",
            proxy_headers=False,
            timeout_graceful_shutdown=3,
        )
        uvicorn.Server(config).run([listener])
