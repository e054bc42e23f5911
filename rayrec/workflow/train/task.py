"""The `train` task: select, fit every method on one split, store the model and write the report."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial

from rayrec.core.arrays import Json
from rayrec.core.contract import Tally, TrainingRecord
from rayrec.core.digest import digest
from rayrec.core.errors import RayrecError
from rayrec.core.method import Fitted, Method, Model
from rayrec.core.page import Download, Section
from rayrec.core.redact import redact
from rayrec.core.split import Sample
from rayrec.io.storage.lease import Lease, LeaseLost, lease
from rayrec.report.folder import write_report
from rayrec.report.sections import cut_flow_section, folded, provenance_section, training_section, warnings_section
from rayrec.workflow.context import Context
from rayrec.workflow.events import Event, Progress, Result
from rayrec.workflow.model_folder import identified, read_model, save_model
from rayrec.workflow.pipeline import each
from rayrec.workflow.provenance import input_facts, stamp
from rayrec.workflow.train.failures import failure_recorded
from rayrec.workflow.train.networks import MOST_VALIDATION_ROWS, TrainingRequest
from rayrec.workflow.train.plan import TrainPlan, plan_training, report_recipe
from rayrec.workflow.train.selection import Selection, draw_sample, select
from rayrec.workflow.train.workspace import Workspace, workspace

MOST_TAKEOVERS = 3
MOST_CURVES_HERE = 4
FIT_BYTES = 16 * 2**20
"""A fit takes about as long as reading this much."""


def train(plan: TrainPlan, context: Context) -> Result:
    settings = plan.document.settings
    waiting = Progress("Waiting for another submission that trains this model")
    for _ in range(MOST_TAKEOVERS):
        with suppress(LeaseLost):
            if plan.needs_ray:
                turn = lease(f"{settings.model}/_leases", lambda: context.emit(waiting))
                with failure_recorded(settings, plan.recipe), turn as held:
                    plan = plan_training(plan.document)  # Whoever held the lease may have done the work.
                    if plan.needs_ray:
                        return _train(plan, held, context)
            if plan.given_up is not None:
                raise RayrecError(plan.given_up)
            kept = [plan.status.why] if plan.status.state == "done" and plan.status.why else []
            return Result("train", settings.detector, settings.model, "up to date", kept, plan.warnings, plan.failures)
    raise RayrecError(f"its storage was so slow that this training lost its lease {MOST_TAKEOVERS} times; submit again")


def _train(plan: TrainPlan, held: Lease, context: Context) -> Result:
    settings, detector = plan.document.settings, plan.document.detector
    with workspace(f"{settings.model}/_work", held) as space:
        selection = select(plan, space.selected, context)
        sample = draw_sample(selection, settings, context)
        review = detector.review(settings, plan.conditions, selection.calibration, sample, selection.runs)
        selection.calibration = review.calibration
        selection.refused |= review.refused
        selection.failures += review.failures
        held.check()
        if plan.current:
            model = read_model(settings.model, plan.current)
        else:
            model = _fit(plan, selection, sample, space, context)
            held.check()
            save_model(settings.model, model)

    notes = [f"run {run}: {note}" for run, tally in selection.runs.items() for note in tally.notes] + review.notes
    if settings.report:
        context.emit(Progress("Writing the report"))
        record = TrainingRecord(model, sample, selection.runs, selection.refused)
        first, *others = detector.report(settings, record) or [Section("Summary", [])]
        events = Download("test_events", "The test set, for figures of your own.", detector.test_events(model, sample))
        sections = [
            replace(first, blocks=[*first.blocks, events]),
            *warnings_section([f"Left out: {cause}" for cause in selection.left_out()] + notes),
            *others,
            *training_section(model),
            cut_flow_section(selection.runs),
            provenance_section(model),
        ]
        title, recipe = f"{detector.title}: training report", report_recipe(model.id, plan.recipe)
        held.check()
        write_report(settings.report, title, model.provenance["data"], sections, recipe)
    summary = _summary(model, len(selection.runs)) + detector.model_summary(model)
    summary += [f"report: {settings.report}/index.html"] if settings.report else []
    warnings = plan.warnings + detector.model_warnings(model) + folded(notes)
    failures, files = model.provenance["failures"], len(model.provenance["inputs"])
    events = model.provenance["events"]["in"]
    return Result("train", settings.detector, settings.model, "done", summary, warnings, failures, files, events)


def _fit(plan: TrainPlan, selection: Selection, sample: Sample, space: Workspace, context: Context) -> Model:
    settings, detector = plan.document.settings, plan.document.detector
    methods = detector.fits(settings, selection.calibration, sample)
    context.emit(Progress("Fitting"))
    fits, plain = {}, {name: method for name, method in methods.items() if not method.is_network}
    if len(plain) > MOST_CURVES_HERE:
        sizes = [FIT_BYTES] * len(plain)
        fitting = each("Fitting", partial(_fit_curve, sample=sample), list(plain.values()), sizes)
        fits, plain = dict(zip(plain, context.run_all(fitting), strict=True)), {}
    # A few curves are fitted here, while the workers start and train.
    with ThreadPoolExecutor(1) as pool:
        curves = {name: pool.submit(_fit_curve, method, sample) for name, method in plain.items()}

        def emit(event: Event) -> None:
            for curve in filter(Future.done, curves.values()):
                curve.result()  # Its failure makes further training useless.
            context.emit(event)

        if networks := {name: method for name, method in methods.items() if method.is_network}:
            validation = sample.validation.slice(0, MOST_VALIDATION_ROWS)
            folder = f"{space.training}/{digest([plan.recipe, selection.left_out()])}"
            request = TrainingRequest(
                networks, selection.scratch, settings.split, validation, settings.training, folder, space.lease
            )
            fits |= _train_networks(request, sample, replace(context, emit=emit))
        fits = {name: fits.get(name) or curves[name].result() for name in methods}
    layout, names = detector.layout(settings), detector.method_names(settings)
    model = identified(Model(settings.detector, layout, selection.calibration, fits, names))
    model = replace(model, provenance=_provenance(plan, selection))
    return replace(model, metrics=detector.evaluate(settings, model, sample))


def _train_networks(request: TrainingRequest, sample: Sample, context: Context) -> dict[str, Fitted]:
    methods = request.networks
    if request.is_quick:
        training = each("Training", partial(request.fit, sample), list(methods), [FIT_BYTES] * len(methods))
        return dict(zip(methods, context.run_all(training), strict=True))
    trained = context.engine.train(request, sample, context.emit)
    context.emit(Progress("Calibrating"))
    return {name: replace(own, state=methods[name].finish(own.state, sample)) for name, own in trained.items()}


def _fit_curve(method: Method, sample: Sample) -> Fitted:
    return Fitted(method.finish(method.prepare(sample), sample))


def _provenance(plan: TrainPlan, selection: Selection) -> Json:
    settings, cuts = plan.document.settings, sum(selection.runs.values(), Tally()).cuts
    return stamp(settings) | {
        "data": "simulated" if selection.simulated else settings.data,
        "recipe": plan.recipe,
        "inputs": input_facts(plan.files),
        "events": {"in": cuts.events_in, "out": cuts.events_out, "rejected": cuts.rejected},
        "failures": [redact(cause) for cause in selection.left_out()],
        "lasting_failures": [
            redact(cause) for cause in selection.left_out() if cause not in selection.passing_failures
        ],
    }


def _summary(model: Model, runs: int) -> list[str]:
    events, data = model.provenance["events"], model.provenance["data"]
    kind = f"{data} events" if data else "events"
    lines = [f"model {model.id}, from {events['out']:,} of {events['in']:,} {kind} in {runs:,} run{'s' * (runs != 1)}"]
    for name in filter(model.metrics.get, model.methods):
        lines.append(f"{name}: " + ", ".join(f"{figure} {value:.4g}" for figure, value in model.metrics[name].items()))
    return lines
