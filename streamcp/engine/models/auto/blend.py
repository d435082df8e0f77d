"""The kernels that ask each learner, blend their answers, and move trust to those that did well.

    numbers   linear, proportions, cells (on top of those two), neighbours
    classes   linear, network, neighbours

Trust is judged on what each learner said when the prediction was issued, which a `memo` carries to the label. Asking
them again then would favour whichever copies the latest labels, and with late labels that is the worst.

    memo      the count of labels, then the blend's answer and each learner's: a number, or a chance for each class

The block has the linear model's two arrays, then `BLEND`, the neighbours' three, and two for the other learners.
"""

import math

import numpy as np

from streamcp.conformal.compiled import Array, Direct, inlined, kernel, matrix, vector
from streamcp.engine.models import linear, moments
from streamcp.engine.models.auto import cells, neighbours, network, proportions
from streamcp.engine.models.own_model import NO_ROW, TARGET

STATE, MEMORY, LABELS, METRIC, FIRST_OWN = range(linear.WEIGHTS + 1, linear.WEIGHTS + 6)
PROPORTIONS, CELLS, GATES = range(FIRST_OWN, FIRST_OWN + 3)
INNER, OUTER = range(FIRST_OWN, FIRST_OWN + 2)
FOR_NUMBERS, FOR_CLASSES = 4, 3  # learners
BLEND = np.dtype(
    [
        ("count", "i8"),
        ("trust", "f8", FOR_NUMBERS),
        ("issued_error", "f8"),  # the mean size of the blend's errors as issued, in the label's units
        ("own_error", "f8"),  # and of the cells' errors as they learn, in standard deviations
    ]
)
FIRST_TRUST = 0.3  # of each other learner, beside the linear one's 1
TRUST_STEP, EARLY_BOOST = 0.05, 10.0  # the n-th step is larger by 10/√(10 + n)
TRUST_DELAY = 10.0  # the delay that divides the step by √2, since labels in flight repeat one correction
LEAST_TRUST = 1e-4  # added at each label, so that a learner can come back
MOST_GAIN = 3.0  # so that no one label decides
LEAST_CHANCE = 0.05  # added to the label's chance in the log loss, whose gradient has no other bound
ERROR_RATE, OUTLIER = 0.01, 3.0
LINEAR_VOTE = 0.05  # beside the neighbours' weights, which decides while there are none


@kernel
def _clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@inlined
def _example(places: bytes, values: bytes) -> tuple[Array, Array, Array]:
    numbers, both = np.frombuffer(values, np.float64), np.frombuffer(places, np.int64)
    return both[: len(numbers)], both[len(numbers) :], numbers


@inlined
def _memory(block: int) -> tuple[Array, Array, Array]:
    return (
        matrix(block, MEMORY, np.float32),
        vector(block, LABELS, np.float64),
        vector(block, METRIC, np.float32),
    )


@kernel
def _move_trust(states: Array, gains: Array, issued_at: float) -> None:
    state, total = states[0], 0.0
    pace = 1.0 / math.sqrt(1.0 + (state.count - issued_at) / TRUST_DELAY)
    step = pace * TRUST_STEP * (1.0 + EARLY_BOOST / math.sqrt(EARLY_BOOST + state.count))
    for learner, gain in enumerate(gains):
        state.trust[learner] = (
            state.trust[learner] * math.exp(step * _clip(gain, MOST_GAIN)) + pace * LEAST_TRUST
        )
        total += state.trust[learner]
    for learner in range(len(gains)):
        state.trust[learner] /= total


@kernel
def _neighbours_say(block: int, rows: Array, columns: Array, values: Array, places: Array) -> Array:
    """Each one's label in standard deviations, moved along the linear model's slopes to this example."""
    (table, weights), (memory, labels, _) = linear.arrays(block), _memory(block)
    said = np.zeros(len(places))
    for rank, place in enumerate(places):
        said[rank] = moments.standardised(table, TARGET, labels[place])
    for at, row in enumerate(rows):
        if row != NO_ROW and columns[at] != neighbours.NO_COLUMN and not math.isnan(values[at]):
            own = moments.standardised(table, row, values[at])
            for rank, place in enumerate(places):
                theirs = float(memory[columns[at], place])
                if not math.isnan(theirs):
                    said[rank] += weights[0, row] * (own - moments.standardised(table, row, theirs))
    return said


@kernel
def ask(block: int, rows: Array, columns: Array, values: Array, memo: Array, y: float) -> None:
    """Fill the memo for a number. Given a label `y`, and not NaN, the cells and the metric learn from it."""
    (table, weights), (memory, _, metric) = linear.arrays(block), _memory(block)
    state, target = vector(block, STATE, BLEND)[0], table[TARGET]
    table_of_cells, gates = vector(block, CELLS, cells.CELL), vector(block, GATES, np.float32)
    straight = linear.activation(table, weights, 0, rows, values)
    grown = proportions.predict(table, matrix(block, PROPORTIONS, np.float64), rows, values, straight)
    own = cells.visited(table, cells.size_for(state.count), rows, columns, values)
    binned = (state.trust[0] * straight + state.trust[1] * grown) / (state.trust[0] + state.trust[1])
    binned += cells.offset(table_of_cells, gates, own)
    places, votes, reach = neighbours.nearest(table, memory, metric, state.count, rows, columns, values)
    said, near, total = (
        _neighbours_say(block, rows, columns, values, places),
        LINEAR_VOTE * straight,
        LINEAR_VOTE,
    )
    for rank, vote in enumerate(votes):
        near, total = near + vote * said[rank], total + vote
    near /= total
    memo[0], blended = state.count, 0.0
    for learner, answer in enumerate((straight, grown, binned, near)):
        memo[2 + learner] = target.mean + target.spread * answer
        blended += state.trust[learner] * answer
    memo[1] = target.mean + target.spread * blended
    if math.isnan(y) or not target.spread > 0:
        return
    wanted = _clip((y - target.mean) / target.spread, moments.WILD)
    rate = max(ERROR_RATE, 1.0 / (state.count + 1))
    state.own_error += rate * (min(abs(wanted - binned), OUTLIER) - state.own_error)
    usual = state.own_error + 1e-9
    cells.learn(table_of_cells, gates, own, _clip(wanted - binned, OUTLIER * usual), usual)
    pull = _clip((wanted - near) / usual, 1.0) / (usual + abs(wanted - near))
    for rank, vote in enumerate(votes):
        said[rank] = pull * vote / total * (said[rank] - near) / reach
    neighbours.learn_metric(table, memory, metric, rows, columns, values, places, said)


@kernel
def teach(block: int, rows: Array, columns: Array, values: Array, memo: Array, y: float) -> None:
    """The rest of learning a number, after `ask`. An empty memo leaves the trust alone. There must be room."""
    (table, weights), (memory, labels, _) = linear.arrays(block), _memory(block)
    states = vector(block, STATE, BLEND)
    state = states[0]
    if len(memo) and memo[0] <= state.count:
        error, gains = y - memo[1], np.zeros(FOR_NUMBERS)
        size = min(abs(error), OUTLIER * table[TARGET].spread)
        state.issued_error += max(ERROR_RATE, 1.0 / (state.count + 1)) * (size - state.issued_error)
        for learner in range(FOR_NUMBERS if state.issued_error > 0 else 0):
            lead = _clip((memo[2 + learner] - memo[1]) / state.issued_error, 1e6)
            gains[learner] = _clip(error / state.issued_error, 1.0) * lead
        _move_trust(states, gains, memo[0])
    neighbours.remember(memory, labels, state.count, rows, columns, values, y)
    linear.fit(table, weights, rows, values, y)
    proportions.learn(table, matrix(block, PROPORTIONS, np.float64), rows, values, y)
    state.count += 1
    cells.grow(vector(block, CELLS, cells.CELL), state.count)


@kernel
def has_room(block: int, has_cells: bool) -> bool:
    count = vector(block, STATE, BLEND)[0].count + 1
    if has_cells and len(vector(block, CELLS, cells.CELL)) < cells.size_for(count):
        return False
    return bool(len(vector(block, LABELS, np.float64)) >= min(count, neighbours.MOST_EXAMPLES))


@Direct
@kernel
def predict_number(block: int, places: bytes, packed_values: bytes, memo: bytearray) -> float:
    rows, columns, values = _example(places, packed_values)
    written = np.frombuffer(memo, np.float64)
    ask(block, rows, columns, values, written, math.nan)
    return float(written[1])


@Direct
@kernel
def learn_number(block: int, places: bytes, packed_values: bytes, memo: bytearray, y: float) -> bool:
    """False if it has done nothing, for want of room."""
    if not has_room(block, True):
        return False
    rows, columns, values = _example(places, packed_values)
    ask(block, rows, columns, values, np.empty(2 + FOR_NUMBERS), y)
    teach(block, rows, columns, values, np.frombuffer(memo, np.float64), y)
    return True


@Direct
@kernel
def predict_classes(block: int, places: bytes, packed_values: bytes, memo: bytearray) -> None:
    rows, columns, values = _example(places, packed_values)
    (table, weights), (memory, labels, metric) = linear.arrays(block), _memory(block)
    state, written, classes = vector(block, STATE, BLEND)[0], np.frombuffer(memo, np.float64), len(weights)
    straight = linear.softmax(table, weights, rows, values)
    bent = network.predict(
        table, matrix(block, INNER, np.float32), matrix(block, OUTER, np.float32), rows, values
    )
    places_near, votes, _ = neighbours.nearest(table, memory, metric, state.count, rows, columns, values)
    near, total = np.zeros(classes), LINEAR_VOTE
    for rank, place in enumerate(places_near):
        near[int(labels[place])] += votes[rank]
        total += votes[rank]
    written[0] = state.count
    for output in range(classes):
        answers = straight[output], bent[output], (near[output] + LINEAR_VOTE * straight[output]) / total
        for learner, answer in enumerate(answers):
            written[1 + (1 + learner) * classes + output] = answer
            written[1 + output] += state.trust[learner] * answer


@Direct
@kernel
def learn_class(block: int, places: bytes, packed_values: bytes, memo: bytes, label: int) -> bool:
    """False if it has done nothing, for want of room."""
    if not has_room(block, False):
        return False
    rows, columns, values = _example(places, packed_values)
    (table, weights), (memory, labels, metric) = linear.arrays(block), _memory(block)
    states, issued = vector(block, STATE, BLEND), np.frombuffer(memo, np.float64)
    count, classes = states[0].count, (len(issued) - 1) // (1 + FOR_CLASSES)
    if label < classes and issued[0] <= count:
        blended, gains = issued[1 + label], np.zeros(FOR_CLASSES)
        for learner in range(FOR_CLASSES):
            gains[learner] = (issued[1 + (1 + learner) * classes + label] - blended) / (
                blended + LEAST_CHANCE
            )
        _move_trust(states, gains, issued[0])
    near, votes, reach = neighbours.nearest(table, memory, metric, count, rows, columns, values)
    right = total = 0.0
    for rank, place in enumerate(near):
        right, total = right + votes[rank] * (labels[place] == label), total + votes[rank]
    for rank, place in enumerate(near):
        votes[rank] *= (1.0 - right / total) * ((labels[place] == label) - right / total) / total / reach
    neighbours.learn_metric(table, memory, metric, rows, columns, values, near, votes)
    neighbours.remember(memory, labels, count, rows, columns, values, float(label))
    linear.fit_class(table, weights, rows, values, label)
    inner, outer = matrix(block, INNER, np.float32), matrix(block, OUTER, np.float32)
    network.learn(table, inner, outer, count, rows, values, label)
    states[0].count += 1
    return True
