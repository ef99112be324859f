"""`kneeoa train`. Hydra reads its arguments."""

from kneeoa.runs.stored import Run

HELP = "train a model; takes Hydra overrides, such as task=3class"


def _print_summary(run: Run) -> None:
    from kneeoa.reports.scores import print_metrics

    print_metrics(metrics := run.metrics)
    print(
        *metrics["notices"],
        f"\nStopped: {metrics['stop_reason']}",
        f"Kept:    epoch {metrics['best_epoch']} of {metrics['epochs']} ({metrics['examples']} "
        f"examples in {metrics['seconds']:.0f} s, from {metrics['weights']})",
        f"Files:   {run.path}",
        sep="\n",
        flush=True,
    )


def run(arguments: list[str]) -> None:
    from kneeoa.runs.entry import train

    if isinstance(result := train(*arguments), Run):
        _print_summary(result)
