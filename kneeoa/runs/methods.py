"""A run's settings in words, for a methods section. It names no path."""

from typing import Any


def _stopping(c: dict[str, Any]) -> str:
    rules = []
    if c["stopping.macro.enabled"]:
        window = c["stopping.macro.window"]
        rules.append(
            f"macro controller ({f'window {window}' if window else 'Eq. 5'}, "
            f"tolerance {c['stopping.macro.tolerance']:g}, "
            f"{c['stopping.macro.confirm']} stalls, warm-up {c['stopping.macro.warmup']}, batch "
            f"growth {c['stopping.macro.batch_growth']:g})"
        )
    if c["stopping.micro.enabled"]:
        rules.append(
            f"micro controller on {c['stopping.micro.watch']} (every "
            f"{c['stopping.micro.interval']} batches after {c['stopping.micro.min_share']:.0%} of "
            f"an epoch, {c['stopping.micro.evidence']:g} standard errors)"
        )
    if c["stopping.static_patience"]:
        rules.append(f"static patience of {c['stopping.static_patience']} epochs")
    return "; ".join([*rules, f"at most {c['trainer.max_epochs']} epochs"])


def _sampling(c: dict[str, Any]) -> str:
    if c["data.per_grade"]:
        return f"{c['data.per_grade']} images a grade"
    if c["data.balance"]:
        return f"each grade drawn in proportion to its size to the power {1 - c['data.balance']:g}"
    return "every image"


def methods_table(
    c: dict[str, Any], record: dict[str, Any], metrics: dict[str, Any]
) -> list[tuple[str, str]]:
    """`c` holds the resolved settings by their dotted keys."""

    def when(key: str, text: str) -> str:
        return text if c[key] else ""

    def parts(*texts: str) -> str:
        return "; ".join(filter(None, texts)) or "none"

    shift, scale = c["data.augment.shift"], c["data.augment.scale"]
    band = "joint band (rows {} to {} of 224)".format(*c["data.band"])
    transformer = (
        f"{k} {c[f'model.transformer.{k}']}" for k in ("patch", "width", "depth", "heads")
    )
    rows = {
        "Task": f"{metrics['task']}: {', '.join(metrics['classes'])}",
        "Split": parts(
            f"{c['data.splits'] if c['data.splits'] in ('given', 'new') else 'an earlier run'}",
            when("data.folds", f"fold {c['data.fold']} (from 0) of {c['data.folds']}"),
            f"any generated part grouped by patient, with seed {c['data.split_seed']}",
        ),
        "Input": parts(
            f"grey, fitted into {c['data.size']} x {c['data.size']} pixels",
            "framed by the locator" * (c["data.framing"] == "locate"),
            "whole image" if c["data.framing"] == "whole" else band,
            when("data.fix_negatives", "negatives turned positive"),
            "standardised per image",
        ),
        "Network": parts(
            c["model.backbone"],
            when("model.front_end", f"ViT front end ({', '.join(transformer)})"),
            when("model.mirror", "scored on each image and its mirror image"),
            when("model.dropout", f"dropout {c['model.dropout']:g}"),
            when("model.freeze", f"first {c['model.freeze']} stages frozen"),
            when(
                "model.front_end_epochs",
                f"front end frozen after epoch {c['model.front_end_epochs']}",
            ),
        ),
        "Initial weights": metrics["weights"],
        "Sampling": parts(
            _sampling(c),
            when("data.fixed_subset", "one fixed subset"),
            f"batch size {c['data.batch_size']}",
            f"{c['data.epoch_passes']:g} passes an epoch",
        ),
        "Augmentation": parts(
            when("data.augment.flip", "horizontal flip"),
            f"rotation ±{c['data.augment.rotate']:g}°",
            f"shift ±{shift[0]:.1%} and ±{shift[1]:.1%}",
            f"zoom {scale[0]:.3g} to {scale[1]:.3g}",
            when("data.augment.gamma", f"gamma 1 ± {c['data.augment.gamma']:g}"),
            when("data.augment.look", f"random look on {c['data.augment.look']:.0%} of the draws"),
            when("data.augment.copies_only", "on filling copies only"),
            when(
                "data.augment.mixup",
                f"mixup between knees of like grade (alpha {c['data.augment.mixup']:g})",
            ),
        ),
        "Loss": parts(
            f"gradual cross-entropy, {c['loss.gradient']} gradient"
            if c["loss.name"] == "gce"
            else "cross-entropy",
            when("loss.label_smoothing", f"label smoothing {c['loss.label_smoothing']:g}"),
        ),
        "Optimiser": parts(
            f"{c['optim.name']}, learning rate {c['optim.lr']:g} ({c['optim.schedule']})",
            when("model.front_end", f"front end at {c['optim.front_end_rate']:g} times that"),
            when("optim.betas", f"betas {c['optim.betas']}"),
            when("optim.clip_norm", f"gradient norm clipped to {c['optim.clip_norm']}"),
            when("optim.weight_decay", f"weight decay {c['optim.weight_decay']:g}"),
            when("optim.warmup_steps", f"{c['optim.warmup_steps']} warm-up steps"),
            when(
                "optim.averaging", f"weights averaged over {c['optim.averaging']:.0%} of the steps"
            ),
        ),
        "Stopping": _stopping(c),
        "Outcome": parts(
            metrics["stop_reason"],
            f"{metrics['examples']} examples in {metrics['seconds']:.0f} s",
            f"epoch {metrics['best_epoch']} kept, by validation {c['stopping.monitor']}",
        ),
        "Calibration": f"temperature {metrics['temperature']:.3f}, fitted on validation",
        "Seed": str(c["seed"]),
        "Hardware": f"{record['hardware']}; {c['trainer.devices']} x {c['trainer.accelerator']}, "
        f"{c['trainer.precision']}",
        "Software": ", ".join(f"{name} {v}" for name, v in record["versions"].items() if v),
    }
    return [*rows.items()]
