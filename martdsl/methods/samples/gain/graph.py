"""The `graph` method: the weak form on kernels at landmarks, with every choice scored by held-out energy."""

from typing import NamedTuple

import numpy as np

from martdsl.methods.samples.deadline import Deadline
from martdsl.methods.samples.folds import FOLDS, thinned
from martdsl.methods.samples.gain.doubts import MOST_UNBRIDGED
from martdsl.methods.samples.gain.kernels.dictionary import (
    COARSE,
    FINE,
    Block,
    Dictionary,
    build_dictionary,
    complete_dictionary,
    kernel_count,
    refined,
)
from martdsl.methods.samples.gain.kernels.fine_structure import clear_error, missed_between_kernels, peaked_block
from martdsl.methods.samples.gain.kernels.frames import MOST_JOINT, candidate_frames, whitening
from martdsl.methods.samples.gain.kernels.marginal import fit_marginal
from martdsl.methods.samples.gain.kernels.scoring import Scorer, Trial, least
from martdsl.methods.samples.gain.weak_form import Sweep, assemble
from martdsl.symbolic.outline import Floats

FRAMING_SAMPLES = 200_000
SCREENING_SAMPLES = 40_000
MOST_FUNCTIONS = 400  # no block is added to a basis of this size
STRENGTHS = 10.0 ** np.arange(0, -8, -1)
SMOOTHNESSES = (3.0, 6.0)


class GraphFit(NamedTuple):
    """Coefficients come in rows, each fitted without one fold. The answer is the mean of `smooth`."""

    dictionary: Dictionary
    means: Floats  # (M,): of the functions
    smooth: Floats  # (F, M)
    rough: Floats  # (F, M)
    unbridged: float  # the share of the energy that lies where there are no samples
    unresolved: float  # the share that only random ridges could catch


def fit_graph(sweep: Sweep, source: Floats) -> GraphFit:
    points, source, frames = thinned(sweep.points, FRAMING_SAMPLES), source - source.mean(), list[Floats]()
    whiten = whitening(points)
    if not sweep.deadline.passed():
        frames = candidate_frames(points, whiten, thinned(source, FRAMING_SAMPLES))
    screening = sweep._replace(points=thinned(points, SCREENING_SAMPLES))
    frames, quadratic = _screen(screening, thinned(source, SCREENING_SAMPLES), whiten, frames)
    return _fit(sweep, source, complete_dictionary(points, whiten, frames, quadratic))


def fit_resolved(sweep: Sweep, source: Floats) -> tuple[GraphFit, float]:
    """With finer kernels where the usual ones miss a part of the gain, and how much of it is still missed."""

    def misses_of(fit: GraphFit) -> list[float]:
        if fit.unbridged > MOST_UNBRIDGED or sweep.deadline.passed():
            return []
        return missed_between_kernels(fit.dictionary, fit.smooth.mean(axis=0), sweep.points, source)

    fit = fit_graph(sweep, source)
    misses, count = misses_of(fit), len(sweep.points)
    coarse = int(np.argmax(misses)) if clear_error(misses, count) else peaked_block(fit.dictionary, sweep.points)
    if misses and coarse is not None:
        fit = _fit(sweep, source - source.mean(), refined(fit.dictionary, coarse, sweep.points))
        misses = misses_of(fit)
    return fit, clear_error(misses, count)


def _fit(sweep: Sweep, source: Floats, dictionary: Dictionary) -> GraphFit:
    points, deadline = sweep.points, sweep.deadline
    form = assemble(sweep, dictionary.basis, source[:, None])
    scorer = Scorer(*form.training(), *form.held_out())
    best = linear = scorer.trial(dictionary.linear_only())
    trials, unresolved = [linear], 0.0
    for block in sorted(dictionary.blocks, key=lambda block: block.spare):
        path = _path(scorer, best, block, deadline)
        trials += path
        if not block.spare or least(path).beats(best, 1.5):
            if block.spare and block.frame is None:
                unresolved = (best.energy - least(path).energy) / abs(least(path).energy)
            best = least([best, *path])
    modelled = []
    lines = [block for block in dictionary.blocks if block.frame is not None and block.frame.shape[1] == 1]
    if len(lines) == 1 and not deadline.passed():
        for guess in _modelled(dictionary, lines[0], points, source):
            modelled.append(scorer.trial(lines[0].penalised(best.penalty, 1e3), guess))
            trials += _path(scorer, best, lines[0], deadline, guess)
    # Held-out energies are noisy, so a model with few parameters stands until something clearly beats it.
    simple = [linear, *sorted(modelled, key=lambda trial: trial.energy)]
    chosen = next((one for one in simple if not any(trial.beats(one, 2.2) for trial in trials)), least(trials))
    rough = scorer.trial(dictionary.relaxed(best.penalty, len(points))).coefficients
    return GraphFit(dictionary, form.means, chosen.coefficients, rough, form.unbridged(rough.mean(0)), unresolved)


def _screen(sweep: Sweep, source: Floats, whiten: Floats, frames: list[Floats]) -> tuple[list[Floats], bool]:
    """Forward selection among coarse blocks: the frames to refine, and whether quadratics help."""
    if len(frames) <= 1:
        return frames, False
    points = sweep.points
    dictionary = build_dictionary(points, whiten, frames, COARSE, quadratic=True)
    form = assemble(sweep, dictionary.basis, source[:, None])
    scorer = Scorer(*form.training(), *form.held_out())
    quadratics, *framed = dictionary.blocks
    current, waiting, chosen = scorer.trial(dictionary.linear_only()), [*framed, quadratics], list[Block]()
    # The lines of a wide frame are the least simple choice.
    waiting.sort(key=lambda block: block.frame is None or block.frame.shape[1] > MOST_JOINT)
    while sum(kernel_count(block.frame, FINE) for block in chosen if block.frame is not None) < MOST_FUNCTIONS:
        tried = [
            (block, least([scorer.trial(block.penalised(current.penalty, strength)) for strength in (1e-2, 1e-4)]))
            for block in waiting
            if not sweep.deadline.passed()
        ]
        useful = [(block, trial) for block, trial in tried if trial.beats(current, 1.0)]
        if not useful:
            break
        # Of those that are about as good, the first is the simplest and its direction the best determined.
        best = least([trial for _, trial in useful])
        enough = best.energy + 0.3 * (current.energy - best.energy)
        block, current = next(pair for pair in useful if pair[1].energy < enough and not best.beats(pair[1], 2.0))
        waiting = [other for other, _ in useful if other is not block and not _holds(block, other, points)]
        chosen.append(block)
    kept = [block.frame for block in chosen if block.frame is not None]
    return kept or frames[:1], len(kept) < len(chosen)


def _holds(block: Block, other: Block, points: Floats) -> bool:
    """Whether the block, once refined, spans what the other does."""
    if block.frame is None or other.frame is None:
        return block.frame is not None and block.frame.shape[1] == points.shape[1] <= MOST_JOINT
    correlations = (points @ block.frame).T @ (points @ other.frame) / len(points)
    if block.frame.shape[1] > MOST_JOINT:
        return other.frame.shape[1] == 1 and bool(np.max(correlations**2) > 0.95)
    return other.frame.shape[1] <= MOST_JOINT and bool(np.all(np.sum(correlations**2, axis=0) > 0.95))


def _path(scorer: Scorer, start: Trial, block: Block, deadline: Deadline, guess: Floats | None = None) -> list[Trial]:
    """Ever weaker penalties on one block, until they are clearly too weak."""
    trials = []
    for smoothness in (
        SMOOTHNESSES if np.ptp(block.widths) and len(start.penalty) < MOST_FUNCTIONS else SMOOTHNESSES[:1]
    ):
        path: list[Trial] = []
        for strength in STRENGTHS:
            path.append(scorer.trial(block.penalised(start.penalty, strength, smoothness), guess))
            if least(path).beats(path[-1], 2.0) or deadline.passed():
                break
        trials += path
    return trials


def _modelled(dictionary: Dictionary, block: Block, points: Floats, source: Floats) -> list[Floats]:
    """For each model of the density along the block's line, the coefficients (F, M) that solve the equation on it."""
    assert block.frame is not None
    basis, line = dictionary.basis, block.frame[:, 0]
    marginal = fit_marginal(points @ line, source)
    values, slopes = basis.evaluate(np, np.outer(marginal.grid, line / (line @ line)))
    # Kernels of one coordinate come first, so a slope has the index of its function.
    values = np.column_stack([marginal.grid, values[:, block.columns]])
    slopes = np.column_stack([np.ones_like(marginal.grid), slopes[:, block.columns] / block.widths])
    penalty = np.diag(np.append(0, block.penalty(2e-7)))
    guesses = []
    for masses in marginal.models:
        weighted = masses * (marginal.source - np.sum(masses * marginal.source, axis=1, keepdims=True))
        stiffness = (line @ line) * (slopes.T * masses[:, None]) @ slopes
        guess = np.zeros((FOLDS, dictionary.size))
        guess[:, block.columns] = np.linalg.solve(stiffness + penalty, (weighted @ values)[..., None])[:, 1:, 0]
        guesses.append(guess)
    return guesses
