"""Settings that are each of the right type, and still cannot work."""

import re
from collections.abc import Iterator

from streamcp.settings.sections import (
    BLEND_OR_LINEAR,
    FOR_CLASSES,
    FOR_NUMBERS,
    TIME_COUNTS,
    Tables,
    names,
    seconds,
)
from streamcp.text import as_text, folded, shown


def _cost_conflicts(settings: Tables) -> Iterator[str]:
    costs = settings.costs
    if costs.false_positive is None and costs.false_negative is None:
        return
    both = "costs.false_positive and costs.false_negative"
    if costs.false_negative is None:
        yield "costs.false_positive needs costs.false_negative: a decision weighs one against the other"
    if costs.false_positive is None:
        yield "costs.false_negative needs costs.false_positive: a decision weighs one against the other"
    if not settings.classifies:
        yield f'{both} need model.task = "classification"'
    if settings.exact:
        yield f'{both} need probabilities, which model.kind = "{settings.model.kind}" does not give'
    if (threshold := costs.threshold) is not None and not 1e-12 < threshold < 1 - 1e-12:
        yield f"{both} must be within a factor of 1e12 of each other"


def _anomaly_conflicts(settings: Tables) -> Iterator[str]:
    task, fields = 'model.task = "anomaly"', settings.fields
    if not fields.prediction and ":" not in settings.model.kind:
        yield f"{task} needs scores: set model.kind to a factory of a detector, or fields.prediction to a served score"
    if len(settings.conformal.levels) > 1:
        yield f"{task} takes one conformal.epsilon; for other rates, compare each event's p_value"
    needs_labels = {
        "labels.mode": settings.joined,
        "labels.wait": settings.labels.wait,
        "fields.lags": fields.lags,
    }
    for setting in (setting for setting, is_set in needs_labels.items() if is_set):
        yield f"{task} has no labels, so {setting} does not apply; nor do late labels"


def _fitting_conflicts(settings: Tables) -> Iterator[str]:
    fields, conformal, labels = settings.fields, settings.conformal, settings.labels
    for path in settings.fitting:
        if settings.flags_anomalies:
            yield f'{path} is about regions, and model.task = "anomaly" has none'
        elif settings.exact:
            yield f'{path} needs a calibrator, and model.kind = "{settings.model.kind}" makes its own regions'
        elif path in (FOR_NUMBERS if settings.classifies else FOR_CLASSES):
            yield f'{path} needs model.task = "{"regression" if settings.classifies else "classification"}"'
    if fields.scale and (fields.lower or fields.upper):
        yield "fields.scale excludes fields.lower and fields.upper: give the model's spread, or its quantiles"
    if fields.scale and not fields.prediction:
        yield "fields.scale is the spread of a served prediction, so it needs fields.prediction"
    for own, other in (("lower", "upper"), ("upper", "lower")):
        if getattr(fields, own) and not getattr(fields, other) and conformal.side != own:
            yield f'fields.{own} needs fields.{other}, or else conformal.side = "{own}"'
    if fields.lower and folded(fields.lower) == folded(fields.upper or ""):
        yield "fields.lower and fields.upper name the same field"
    if conformal.prior and conformal.prior.is_served != settings.is_served:
        whose = "a served model" if conformal.prior.is_served else "models that learn here"
        yield f"conformal.prior has the errors of {whose}, which say nothing of this pipeline's. Save another"
    if labels.chance and (labels.default is not None or labels.settle_all):
        yield "labels.chance excludes labels.default and labels.settle_all: it is for labels picked one by one"
    named = [
        folded(as_text(name))
        for name in (settings.model.positive, settings.model.negative)
        if name is not None
    ]
    classes = named if len(named) == 2 else [folded(as_text(name)) for name in settings.model.classes]
    for name in (name for name in conformal.class_epsilon if classes and folded(name) not in classes):
        yield f"conformal.class_epsilon: {shown(name)} is not one of the model's classes"


def _leaks(settings: Tables) -> Iterator[str]:
    """Names match whatever their case, so "Fare" would give the label of a record that has only "fare"."""
    fields, labels = settings.fields, settings.labels
    known_early = (fields.features, fields.key, fields.id, labels.id, fields.prediction, fields.model_version)
    fitted = {"conformal.groups": settings.conformal.groups, "labels.chance": labels.chance}
    for setting, target in (("fields.target", fields.target), ("labels.target", labels.target)):
        if target and folded(target) in {
            folded(name)
            for role in (*known_early, settings.spread_fields, fields.challengers)
            for name in names(role)
        }:
            yield f"{setting}: {target} cannot also be a feature, key, id, model version or prediction"
        for other in (
            other for other, role in fitted.items() if target and folded(target) in map(folded, names(role))
        ):
            yield f"{other}: {target} is the target, and cannot be this too"
        if target and folded(target) == folded(settings.category_field or ""):
            yield 'conformal.mondrian: the target is not known when predicting; for each class, write "label"'


def conflicts(settings: Tables) -> Iterator[str]:
    fields, labels, kafka = settings.fields, settings.labels, settings.kafka
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}", settings.name):
        yield "setting name: it names topics, so use up to 200 letters, digits, dots, dashes and underscores"
    if settings.flags_anomalies:
        yield from _anomaly_conflicts(settings)
    elif not fields.target:
        yield "no target: name the field to predict with --target or fields.target"
    yield from _leaks(settings)
    yield from _fitting_conflicts(settings)
    if fields.challengers and (len(names(fields.prediction)) != 1 or settings.flags_anomalies):
        yield "fields.challengers are compared with a served prediction, so fields.prediction must name one field"
    lineup = [folded(name) for name in (*names(fields.prediction), *fields.challengers)]
    if fields.challengers and len(set(lineup)) < len(lineup):
        yield "fields.challengers: each must differ from the others and from fields.prediction"
    if settings.model.classes and not (settings.classifies and fields.prediction):
        yield "model.classes names the columns of supplied probabilities, so it needs classes and fields.prediction"
    if len(set(map(as_text, settings.model.classes))) < len(settings.model.classes):
        yield "model.classes: a class is named twice"
    if len(names(fields.prediction)) > 1 and not settings.classifies:
        yield 'fields.prediction: several fields are the probabilities of classes; set model.task = "classification"'
    if format := settings.log.time_format:
        directives = re.findall("%.", format.replace("%%", ""))
        if format not in TIME_COUNTS and not 0 < len(directives) == len(set(directives)):
            yield (
                f"log.time_format: expected {', '.join(TIME_COUNTS)}, or strptime's codes such as %d/%m/%Y, "
                "none of which repeats"
            )
    if settings.conformal.mondrian == "label" and not settings.classifies:
        yield 'conformal.mondrian = "label" needs model.task = "classification"; for regression, name a field'
    if settings.is_served and settings.model.kind not in BLEND_OR_LINEAR:
        served = "prediction" if fields.prediction else "lower" if fields.lower else "upper"
        yield f"model.kind and fields.{served} exclude each other: a supplied prediction needs no model"
    if (negative := settings.model.negative) is not None:
        positives = ("1", "true") if settings.model.positive is None else (as_text(settings.model.positive),)
        if as_text(negative) in positives:
            yield f'model.negative: "{as_text(negative)}" is the positive class too; set model.positive'
    if settings.classifies and settings.model.kind in ("ridge", "gaussian"):
        yield f'model.kind = "{settings.model.kind}" predicts numbers; the exact predictor for classes is "knn"'
    if settings.model.k != 1 and not (settings.classifies and settings.model.kind == "knn"):
        yield 'model.k is for model.kind = "knn" with classes; for numbers, knn takes the one nearest'
    if settings.model.horizon != 1 and ":" not in settings.model.kind:
        yield "model.horizon is for a forecaster: set model.kind to a factory of one, as in package.module:factory"
    yield from _cost_conflicts(settings)
    for lag in (lag for lag in fields.lags if isinstance(lag, str)):
        if not re.fullmatch(r"(?=.*[1-9])\d{1,9}(\.\d{1,9})?(ms|s|m|h|d|w)", lag, re.ASCII):
            yield f'fields.lags: expected a count such as 24, or a duration such as "24h", got {shown(lag)}'
        elif fields.time is None:
            yield f'fields.lags: "{lag}" goes by event time, so it needs fields.time'
    if labels.wait is not None and fields.time is None:
        yield "labels.wait is measured in event time, so it needs fields.time"
    if labels.wait is None and (labels.default is not None or labels.in_order):
        yield "labels.default and labels.in_order need labels.wait, to say when a label is not coming"
    if labels.id and len(names(labels.id)) != max(1, len(names(fields.id))):
        yield "labels.id must name as many fields as fields.id, in the same order"
    if (idle := settings.limits.key_idle) is not None:
        if fields.time is None:
            yield "limits.key_idle is measured in event time, so it needs fields.time"
        if labels.wait is not None and seconds(idle) < seconds(labels.wait):
            yield "limits.key_idle cannot be shorter than labels.wait: a key would go while its labels may yet come"
    listen = re.fullmatch(
        r"(?:[\w.-]+|\[[\da-fA-F:.]+\]):(\d{1,5})", settings.ops.listen or "host:0", re.ASCII
    )
    if not listen or int(listen[1]) > 65535:
        yield 'ops.listen: expected a host and a port, such as "127.0.0.1:9464" or "[::]:9464"'
    for name in ("webhook", "slack", "alertmanager"):
        if (url := getattr(settings.alerts, name)) and not re.fullmatch(r"https?://[^\s/@]+(/[!-~]*)?", url):
            yield f"alerts.{name}: expected an http or https address, without spaces or a user name"
    for name in ("webhook_authorization", "alertmanager_authorization"):
        if not re.fullmatch(r"[ -~]*", getattr(settings.alerts, name) or ""):
            yield f'alerts.{name}: expected a header\'s value on one line, such as "Bearer ${{TOKEN}}"'
    if kafka.sasl == "OAUTHBEARER" and kafka.client != "confluent":
        yield 'kafka.sasl = "OAUTHBEARER" needs kafka.client = "confluent"'
    if (kafka.sasl == "OAUTHBEARER") != bool(kafka.token_url) or (kafka.token_scope and not kafka.token_url):
        yield 'kafka.sasl = "OAUTHBEARER" and kafka.token_url need each other, and kafka.token_scope needs both'
    if kafka.registry_key_file and not kafka.registry_certificate_file:
        yield "kafka.registry_key_file needs kafka.registry_certificate_file"
    if kafka.registry_certificate_file and not (kafka.registry or "").startswith("https://"):
        yield "kafka.registry_certificate_file needs an https URL in kafka.registry"
    if kafka.sasl and (kafka.username is None or kafka.password is None):
        yield 'kafka.sasl needs kafka.username and kafka.password, such as password = "${KAFKA_PASSWORD}"'
