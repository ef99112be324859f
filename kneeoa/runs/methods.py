"""What a run did, in words for a methods section. It holds no path and no user's free text."""

from collections import Counter
from typing import Any

from kneeoa.data.patients import separation
from kneeoa.data.records import SPLITS
from kneeoa.runs.job import Data
from kneeoa.runs.labels import public_settings
from kneeoa.runs.settings import DataSettings, Settings, StoppingSettings

History = list[dict[str, Any]]
_SPLIT_NAMES = dict(zip(SPLITS, ("training", "validation", "test"), strict=True))


def _parts(*texts: object) -> str:
    """Joins the texts that apply; anything else stands for one that does not."""
    return "; ".join(text for text in texts if text and isinstance(text, str)) or "none"


def _arguments(group: str, given: dict[str, Any]) -> list[str]:
    shown = public_settings({f"{group}.{name}": value for name, value in given.items()})
    return [f"{key.removeprefix(f'{group}.')}={value}" for key, value in shown.items()]


def _own(part: dict[str, Any]) -> str:
    arguments = _arguments("part", {k: v for k, v in part.items() if k != "_target_"})
    return f"{part['_target_']}({', '.join(arguments)})"


def _split(data: Data, how: DataSettings) -> str:
    records = data.own.collection.records
    now = Counter(record.split for record in records)
    chosen = any(record.in_test for record in records)
    given = Counter[str]() if how.splits == "new" else data.given
    kept = [s for s in SPLITS if now[s] and now[s] == given[s] and not (chosen and s == "test")]
    drawn = [s for s in SPLITS if now[s] and s not in kept and not (chosen and s == "test")]
    if how.folds:
        kept, drawn = (
            [s for s in kept if s == "test"],
            [s for s in now if s not in kept or s != "test"],
        )
    known = sum(bool(record.patient) for record in records)
    unit = "by patient" if separation(records).startswith("verified") else "by unverified id"
    if known < len(records):
        unit = (
            f"{unit} for the {known} images that have one" if known else "by image, for lack of ids"
        )

    def names(splits: list[str]) -> str:
        return ", ".join(_SPLIT_NAMES[split] for split in SPLITS if split in splits)

    draw = f"at random {unit}, stratified by grade, with copies together (seed {how.split_seed})"
    if how.splits not in ("given", "new"):
        return f"that of an earlier run, with any new images dealt {draw}"
    partly = any(given[split] for split in drawn) and given[""]
    return _parts(
        kept and f"{names(kept)} as given",
        chosen and "test chosen by a table column",
        drawn and f"{names(drawn)} {'partly given and partly ' if partly else ''}drawn {draw}",
        how.folds and f"fold {how.fold} (from 0) of {how.folds}",
    )


def _sampling(data: DataSettings, history: History) -> str:
    if data.per_grade:
        draws = f"{data.per_grade} images a grade"
    elif data.balance:
        draws = f"each grade drawn in proportion to its size to the power {1 - data.balance:g}"
    else:
        draws = "every image equally often"
    first, last = history[0], history[-1]["batch_size"]
    return _parts(
        draws,
        data.fixed_subset and (data.per_grade or data.balance) and "one fixed subset",
        f"batch size {first['batch_size']}" + f", grown to {last}" * (last != first["batch_size"]),
        f"{first['planned']} examples planned for the first epoch",
    )


def _augmentation(data: DataSettings) -> str:
    own, (low, high) = data.augment, data.augment.scale
    mixup = own.mixup and f"mixup between knees of like grade (alpha {own.mixup:g})"
    if own.copies_only and not (data.per_grade or data.balance):
        return _parts(mixup)  # There are no copies.
    return _parts(
        own.flip and "horizontal flip",
        own.rotate and f"rotation ±{own.rotate:g}°",
        any(own.shift) and f"shift ±{own.shift[0]:.1%} and ±{own.shift[1]:.1%}",
        (low, high) != (1, 1) and f"zoom {low:.3g} to {high:.3g}",
        (own.rotate or any(own.shift) or (low, high) != (1, 1))
        and f"{own.interpolation} resampling",
        own.gamma and f"gamma 1 ± {own.gamma:g}",
        own.look and f"random look on {own.look:.0%} of the draws",
        *map(_own, data.transforms),
        own.handling
        and f"random tilt, letters, border and JPEG on {own.handling:.0%} of the draws",
        own.copies_only and "on filling copies only",
        mixup,
    )


def _optimiser(s: Settings, history: History) -> str:
    optim, scheduler = s.optim, s.scheduler.model_extra
    cooled = sum(row["decision"] == "cool-down" for row in history)
    course = _parts(
        optim.warmup_steps and f"after {optim.warmup_steps} warm-up steps",
        scheduler and f"scheduled by {_own(scheduler)}",
        optim.schedule == "cosine" and f"on a cosine over {s.trainer.max_epochs} epochs",
        cooled and f"falling linearly in the last {cooled} of {len(history)} epochs",
    ).replace("; ", ", ")
    own_clip = (s.trainer.model_extra or {}).get("gradient_clip_val")
    return _parts(
        _own(optim.optimizer) if optim.optimizer else optim.name,
        f"learning rate {optim.lr:g} ({'constant' if course == 'none' else course})",
        s.model.front_end and f"front end at {optim.front_end_rate:g} times that",
        optim.classifier_rate != 1 and f"classifier at {optim.classifier_rate:g} times the rate",
        optim.betas and not optim.optimizer and f"betas {optim.betas}",
        optim.clip_norm and not own_clip and f"gradient norm clipped to {optim.clip_norm}",
        optim.weight_decay and f"weight decay {optim.weight_decay:g}",
        optim.averaging and f"weights averaged over {optim.averaging:.0%} of the steps",
    )


def _stopping(rules: StoppingSettings, cap: int, history: History) -> str:
    macro, micro = rules.macro, rules.micro
    cut = sum(row["consumed"] < row["planned"] for row in history)
    rule = {
        None: "Eq. 5",
        "relative": "relative to the mean gain, with a setback as a plateau",
    }.get(macro.window)  # type: ignore[arg-type]
    return _parts(
        macro.enabled
        and f"macro controller on validation {rules.monitor} ({rule or f'window {macro.window}'}, "
        f"tolerance {macro.tolerance:g}, {macro.confirm} stalls, warm-up {macro.warmup})",
        micro.enabled
        and f"micro controller on {micro.watch} (every {micro.interval} batches after "
        f"{micro.min_share:.0%} of an epoch, {micro.evidence:g} standard errors)",
        rules.static_patience and f"static patience of {rules.static_patience} epochs",
        f"at most {cap} epochs",
        (micro.enabled or cut) and f"{cut} of {len(history)} epochs ended early",
    )


def methods_table(
    s: Settings, data: Data, history: History, record: dict[str, Any], metrics: dict[str, Any]
) -> list[tuple[str, str]]:
    model, loss, how = s.model, s.loss, data.own.pixels.preprocessing
    transformer = ", ".join(f"{name} {value}" for name, value in model.transformer)
    turned, sources = (
        sum(data.own.pixels.negatives) * how.fix_negatives,
        data.own.collection.sources,
    )
    learned = model.front_end_epochs
    frozen = model.front_end and learned is not None and int(learned) < len(history)
    rows = {
        "Task": f"{metrics['task']}: {', '.join(metrics['classes'])}",
        "Split": _parts(sources > 1 and f"{sources} sources", _split(data, s.data)),
        "Input": _parts(
            f"grey, fitted into {how.size} x {how.size} pixels",
            s.data.framing == "locate" and "framed by the locator",
            "whole image" if s.data.framing == "whole" else "rows {} to {}".format(*how.rows),
            turned and f"{turned} negatives turned positive",
            how.sides and "every knee mirrored to one side, as read from its pixels",
            "standardised per image",
        ),
        "Network": _parts(
            _own(model.network) if model.network else model.backbone,
            model.front_end and f"ViT front end ({transformer})",
            model.pool == "avgmax" and "mean and maximum pooling",
            model.head == "corn" and "ordinal output (CORN)",
            model.mirror and "scored on each image and its mirror image",
            model.dropout and f"dropout {model.dropout:g}",
            model.freeze and f"first {model.freeze} stages frozen",
            frozen and "front end frozen" + (f" after epoch {learned}" if learned else ""),
        ),
        "Initial weights": _parts(
            metrics["weights"],
            model.blur and f"first convolution blurred by {model.blur:g} pixels",
        ),
        "Sampling": _sampling(s.data, history),
        "Augmentation": _augmentation(s.data),
        "Loss": _parts(
            _own(loss.criterion) if loss.criterion else "cross-entropy",
            loss.name == "gce" and f"gradual (GCE), {loss.gradient} gradient",
            loss.label_smoothing and f"label smoothing {loss.label_smoothing:g}",
            loss.ordinal
            and f"plus {loss.ordinal:g} times a binary one on the cumulative probabilities",
            loss.teachers
            and f"{loss.teacher_share:.0%} of each target from {len(loss.teachers)} teacher models",
            loss.consistency
            and f"plus {loss.consistency:g} times the divergence of an altered and a clean view",
        ),
        "Optimiser": _optimiser(s, history),
        "Trainer": _parts(
            *_arguments("trainer", s.trainer.model_extra or {}), *map(_own, s.callbacks.values())
        ),
        "Stopping": _stopping(s.stopping, s.trainer.max_epochs, history),
        "Outcome": _parts(
            metrics["stop_reason"],
            f"{metrics['examples']} examples in {metrics['seconds']:.0f} s",
            f"epoch {metrics['best_epoch']} kept, by validation "
            + s.stopping.kept_by.replace("_", " "),
        ),
        "Calibration": f"temperature {metrics['temperature']:.3f}, fitted on validation",
        "Seed": str(s.seed),
        "Hardware": f"{record['hardware']}; {s.trainer.devices} x {s.trainer.accelerator}, "
        f"{s.trainer.precision}",
        "Software": ", ".join(f"{name} {v}" for name, v in record["versions"].items() if v),
    }
    return [row for row in rows.items() if row != ("Trainer", "none")]
