"""Branch and bound over a ReLU network's inputs: the verifier's kernels.

Within a box, every linear function is written in coordinates that run from -1 to 1, with its constant last. Its least
value there is the constant less the absolute slopes. Loops are spelled out, since array expressions compile slowly.
"""

import numpy as np

from stlwatch.jit import helper, kernel
from stlwatch.networks.verifier_arrays import Layers, Scratch
from stlwatch.signals import Floats, Ints

PROOF_MARGIN = 1e-9
"""A bound must clear zero by this much, as float64 is not rounded outwards."""
ROUNDING = 1e-14
"""And by this share of the terms that made it, which matters in a vast box."""
CLEAR_LEAD = 1e-5
"""A witness that leads by less may not survive float32, so the search looks on for a better one."""
ON_FACE = 1e-12
"""How far outside a face, relative to the size of its terms, rounding may leave a point."""

VECTORISED = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
inner = helper(**VECTORISED)


@inner
def _least(function: Floats) -> float:
    least = function[-1]
    for axis in range(len(function) - 1):
        least -= abs(function[axis])
    return least


@inner
def _multiply(left: Floats, count: int, matrix: Floats, live: Ints, product: Floats) -> None:
    """The first `count` rows of left @ matrix, rounded up to a pair. Skipping neurons that are off beats BLAS."""
    for row in range(0, count, 2):
        upper, lower = product[row], product[row + 1]
        for column in range(len(upper)):
            upper[column] = lower[column] = 0.0
        for at in range(0, live[-1], 4):
            i, j, k, m = live[at], live[at + 1], live[at + 2], live[at + 3]
            a, b, c, d = left[row, i], left[row, j], left[row, k], left[row, m]
            e, f, g, h = left[row + 1, i], left[row + 1, j], left[row + 1, k], left[row + 1, m]
            for column in range(len(upper)):
                w, x, y, z = matrix[i, column], matrix[j, column], matrix[k, column], matrix[m, column]
                upper[column] += a * w + b * x + c * y + d * z
                lower[column] += e * w + f * x + g * y + h * z


@inner
def _substitute(net: Layers, work: Scratch, layer: int, count: int) -> None:
    """Turns the first `count` rows, which weigh the inputs of `layer`, into lower bounds over the box (CROWN)."""
    rows, bounds, relaxed, biases, pull = work.rows, work.bounds, work.relaxed, net.biases, work.pull
    inputs, side = bounds.shape[1] - 1, np.int64(0)
    for below in range(layer - 1, -1, -1):
        for row in range(count):
            constant = 0.0
            if layer == len(biases) - 1:
                for neuron in range(rows.shape[2]):
                    pull[below, row, neuron] = rows[side, row, neuron]
            for neuron in range(rows.shape[2]):
                weight = rows[side, row, neuron]
                rising, falling = (weight + abs(weight)) / 2, (weight - abs(weight)) / 2
                weight = rising * relaxed[below, 0, neuron] + falling * relaxed[below, 1, neuron]
                constant += falling * relaxed[below, 2, neuron] + weight * biases[below, neuron]
                rows[side, row, neuron] = weight
            bounds[row, inputs] += constant
        _multiply(rows[side], count, net.backward[below], work.live[below + 1], rows[1 - side])
        side = 1 - side
    middle = work.middle
    for row in range(count):
        for axis in range(inputs):
            bounds[row, axis] = rows[side, row, axis] * middle[0, axis, axis]
            bounds[row, inputs] += rows[side, row, axis] * middle[0, inputs, axis]


@inner
def _sharpen(net: Layers, work: Scratch, layer: int) -> None:
    """Narrows the span of each neuron whose sign is still open."""
    span, rows, bounds, weights, count = work.span, work.rows, work.bounds, net.backward, np.int64(0)
    for neuron in range(span.shape[1]):
        if span[0, neuron] < 0 < span[1, neuron]:
            for source in range(span.shape[1]):
                rows[0, count, source] = weights[layer, neuron, source]
                rows[0, count + 1, source] = -weights[layer, neuron, source]
            bounds[count, -1], bounds[count + 1, -1] = net.biases[layer, neuron], -net.biases[layer, neuron]
            count += 2
    if count:
        _substitute(net, work, layer, count)
    count = np.int64(0)
    for neuron in range(span.shape[1]):
        if span[0, neuron] < 0 < span[1, neuron]:
            span[0, neuron] = max(span[0, neuron], _least(bounds[count]))
            span[1, neuron] = min(span[1, neuron], -_least(bounds[count + 1]))
            count += 2


@inner
def _relax(net: Layers, work: Scratch, box: Floats) -> None:
    """Bounds every ReLU by two lines over the box, which must not straddle a clamp."""
    middle, spread, active, relaxed, span = work.middle, work.spread, work.active, work.relaxed, work.span
    inputs, width, live = box.shape[1], span.shape[1], work.live
    for axis in range(inputs):
        low = min(max(box[0, axis], net.clamp[0, axis]), net.clamp[1, axis])
        high = min(max(box[1, axis], net.clamp[0, axis]), net.clamp[1, axis])
        middle[0, axis, axis], middle[0, inputs, axis] = (high - low) / 2, (high + low) / 2
    for layer in range(len(relaxed) - 1):
        now = middle[layer + 1]
        _multiply(active if layer else middle[0], inputs + 1, net.forward[layer], live[layer], now)
        _multiply(spread[0] if layer else spread[2], inputs + 1, net.magnitudes[layer], live[layer], spread[1])
        for neuron in range(width):
            now[inputs, neuron] += net.biases[layer, neuron]
            span[0, neuron] = now[inputs, neuron] - spread[1, inputs, neuron]
            span[1, neuron] = now[inputs, neuron] + spread[1, inputs, neuron]
        for axis in range(inputs):
            for neuron in range(width):
                span[0, neuron] -= abs(now[axis, neuron] - spread[1, axis, neuron])
                span[1, neuron] += abs(now[axis, neuron] + spread[1, axis, neuron])
        if layer:
            _sharpen(net, work, layer)
        for neuron in range(width):
            low, high = min(span[0, neuron], 0.0), max(span[1, neuron], 0.0)
            chord = high / (high - low) if high > 0 else 0.0
            relaxed[layer, 0, neuron] = 1.0 if high > -low else 0.0
            relaxed[layer, 1, neuron], relaxed[layer, 2, neuron] = chord, -chord * low
        count = 0
        for neuron in range(width):
            on = span[1, neuron] > 0
            live[layer + 1, count if on else width - 1 - neuron + count] = neuron
            count += on
        live[layer + 1, width] = count
        for axis in range(inputs + 1):
            constant = 1.0 if axis == inputs else 0.0
            for neuron in range(width):
                lower = relaxed[layer, 0, neuron] * (now[axis, neuron] - spread[1, axis, neuron])
                upper = relaxed[layer, 1, neuron] * (now[axis, neuron] + spread[1, axis, neuron])
                upper += constant * relaxed[layer, 2, neuron]
                active[axis, neuron], spread[0, axis, neuron] = (upper + lower) / 2, (upper - lower) / 2


@inner
def _lean_on(bound: Floats, face: Floats) -> None:
    """Adds the multiple of a face that lifts the bound most. Inside the polytope it stays a lower bound."""
    best, multiple = _least(bound), 0.0
    for corner in range(len(face) - 1):
        if bound[corner] * face[corner] < 0:
            trial = -bound[corner] / face[corner]
            least = bound[-1] + trial * (face[-1] - PROOF_MARGIN)
            for axis in range(len(face) - 1):
                least -= abs(bound[axis] + trial * face[axis])
            if least > best:
                best, multiple = least, trial
    for axis in range(len(face)):
        bound[axis] += multiple * face[axis]
    bound[-1] -= multiple * PROOF_MARGIN


@inner
def _cut(part: Floats, function: Floats) -> bool:
    """Shrinks a part of the box around where the function is at most zero. False if that is nowhere."""
    room = PROOF_MARGIN - function[-1]
    for axis in range(part.shape[1]):
        room -= min(function[axis] * part[0, axis], function[axis] * part[1, axis])
    if room < 0:
        return False
    for axis in range(part.shape[1]):
        if function[axis] > 0:
            part[1, axis] = min(part[1, axis], part[0, axis] + room / function[axis])
        elif function[axis] < 0:
            part[0, axis] = max(part[0, axis], part[1, axis] + room / function[axis])
    return True


@inner
def _reset(part: Floats, edge: float) -> None:
    for axis in range(part.shape[1]):
        part[0, axis], part[1, axis] = -edge, edge


@inner
def _narrow(net: Layers, work: Scratch, output: int, wins: bool, lead: float) -> int:
    """Leaves in `spare[0]` the part of the box where a witness may lead by `lead`.

    Returns the row of the rival that decides it, or -1 if nothing is left.
    """
    rows, bounds, weights, faces = work.rows, work.bounds, net.backward, work.faces
    last, rivals, sign = len(weights) - 1, work.pull.shape[1] - 1, 1.0 if wins else -1.0
    lead -= ROUNDING * net.gains[-1]
    for axis in range(len(net.gains) - 1):
        lead -= (
            ROUNDING * net.gains[axis] * (work.middle[0, axis, axis] + abs(work.middle[0, len(net.gains) - 1, axis]))
        )
    for row in range(rivals):
        rival = row + (row >= output)
        for neuron in range(rows.shape[2]):
            rows[0, row, neuron] = sign * (weights[last, rival, neuron] - weights[last, output, neuron])
        bounds[row, -1] = sign * (net.biases[last, rival] - net.biases[last, output]) + lead
    _substitute(net, work, last, rivals)

    # To win, an output must match every rival; to lose, one rival is enough.
    part, own, deciding, extreme = work.spare[0], work.spare[1], -1, -np.inf
    _reset(part, sign)
    for row in range(rivals):
        bound = bounds[row]
        for face in range(len(faces)):
            _lean_on(bound, faces[face])
        if wins:
            if not _cut(part, bound):
                return -1
        else:
            _reset(own, 1.0)
            if not _cut(own, bound):
                continue
            for axis in range(part.shape[1]):
                part[0, axis], part[1, axis] = min(part[0, axis], own[0, axis]), max(part[1, axis], own[1, axis])
        promise = bound[-1] if wins else -_least(bound)
        if deciding < 0 or promise > extreme:
            deciding, extreme = row, promise
    for face in range(len(faces)):
        if deciding >= 0 and not _cut(part, faces[face]):
            return -1
    return deciding


@inner
def _enter(point: Floats, box: Floats, faces: Floats) -> bool:
    """Moves a point of the box towards the polytope. True if it got inside."""
    for _ in range(6):
        inside = True
        for face in range(len(faces)):
            excess, size, norm = faces[face, -1], abs(faces[face, -1]), 0.0
            for axis in range(len(point)):
                excess += faces[face, axis] * point[axis]
                size += abs(faces[face, axis] * point[axis])
                if point[axis] != box[0 if faces[face, axis] > 0 else 1, axis]:
                    norm += (faces[face, axis] * (box[1, axis] - box[0, axis])) ** 2
            if excess > ON_FACE * size:
                if norm == 0:
                    return False
                inside = False
                for axis in range(len(point)):
                    moved = point[axis] - excess / norm * faces[face, axis] * (box[1, axis] - box[0, axis]) ** 2
                    point[axis] = min(max(moved, box[0, axis]), box[1, axis])
        if inside:
            return True
    return False


@inner
def _try_points(
    net: Layers, work: Scratch, box: Floats, faces: Floats, row: int, output: int, wins: bool, best: Floats
) -> None:
    """Tries the centre, and the corner where the row's bound is least. `best` is a point followed by its lead."""
    points, values, inputs, side = work.spare[2], work.values, box.shape[1], np.int64(0)
    for axis in range(inputs):
        points[0, axis] = (box[0, axis] + box[1, axis]) / 2
        points[1, axis] = box[0 if work.bounds[row, axis] > 0 else 1, axis]
    usable = (_enter(points[0], box, faces), _enter(points[1], box, faces))
    for trial in range(2):
        for axis in range(inputs):
            values[0, trial, axis] = min(max(points[trial, axis], net.clamp[0, axis]), net.clamp[1, axis])
    for layer in range(len(net.forward)):
        _multiply(values[side], len(points), net.forward[layer], work.live[layer], values[1 - side])
        side, floor = 1 - side, 0.0 if layer < len(net.forward) - 1 else -np.inf
        for trial in range(2):
            for neuron in range(values.shape[2]):
                values[side, trial, neuron] = max(floor, values[side, trial, neuron] + net.biases[layer, neuron])
    for trial in range(2):
        own, rival = values[side, trial, output], -np.inf
        for other in range(work.pull.shape[1]):
            if other != output:
                rival = max(rival, values[side, trial, other])
        lead = own - rival if wins else rival - own
        if usable[trial] and lead > best[inputs]:
            for axis in range(inputs):
                best[axis] = points[trial, axis]
            best[inputs] = lead


@inner
def _loosest_axis(work: Scratch, row: int) -> int:
    """The axis that is most to blame for the slack in a row's bound."""
    middle, relaxed, part, blame = work.middle, work.relaxed, work.spare[0], work.spare[1, 0]
    for axis in range(len(blame)):
        blame[axis] = 0.01 * abs(work.bounds[row, axis])
        for face in range(len(work.faces)):
            blame[axis] += 1e-6 * abs(work.faces[face, axis])
    for layer in range(len(relaxed) - 1):
        for neuron in range(relaxed.shape[2]):
            if relaxed[layer, 2, neuron] > 0:
                # The chord's gap, for each unit of the neuron's span.
                slack = relaxed[layer, 1, neuron] * (1 - relaxed[layer, 1, neuron]) * abs(work.pull[layer, row, neuron])
                for axis in range(len(blame)):
                    blame[axis] += slack * abs(middle[layer + 1, axis, neuron])
    loosest = 0
    for axis in range(len(blame)):
        blame[axis] *= part[1, axis] - part[0, axis]
        if blame[axis] > blame[loosest]:
            loosest = axis
    return loosest


@inner
def _place_faces(placed: Floats, faces: Floats, box: Floats) -> None:
    for face in range(len(faces)):
        placed[face, -1] = faces[face, -1]
        for axis in range(box.shape[1]):
            placed[face, axis] = faces[face, axis] * (box[1, axis] - box[0, axis]) / 2
            placed[face, -1] += faces[face, axis] * (box[1, axis] + box[0, axis]) / 2
            placed[face, -1] -= ROUNDING * abs(faces[face, axis]) * max(-box[0, axis], box[1, axis])


@kernel(**VECTORISED, nogil=True)
def explore(
    net: Layers, work: Scratch, starts: Floats, faces: Floats, outputs: Ints, wins: bool, best: Floats, effort: Ints
) -> None:
    """For each query, fills in the best point with its lead, and the boxes bounded: negated if some were left open."""
    boxes, part, inputs = work.boxes, work.spare[0], starts.shape[2]
    for query in range(len(starts)):
        for axis in range(inputs):
            boxes[0, 0, axis], boxes[0, 1, axis] = starts[query, 0, axis], starts[query, 1, axis]
        done, queued, complete = 0, 1, True
        while done < queued and best[query, inputs] < CLEAR_LEAD:
            box, split, at = boxes[done], -1, 0.0
            done += 1
            for axis in range(inputs):
                for end in range(2):
                    if box[0, axis] < net.clamp[end, axis] < box[1, axis]:
                        split, at = axis, net.clamp[end, axis]
            if split < 0:
                _place_faces(work.faces, faces[query], box)
                _relax(net, work, box)
                row = _narrow(net, work, outputs[query], wins, 2 * CLEAR_LEAD if best[query, inputs] >= 0 else 0.0)
                if row < 0:
                    continue
                for axis in range(inputs):
                    radius = (box[1, axis] - box[0, axis]) / 2
                    box[0, axis] = min(box[1, axis], box[0, axis] + radius * (1 + part[0, axis]))
                    box[1, axis] = max(box[0, axis], box[1, axis] - radius * (1 - part[1, axis]))
                _try_points(net, work, box, faces[query], row, outputs[query], wins, best[query])
                split = _loosest_axis(work, row)
                at = (box[0, split] + box[1, split]) / 2
            if queued + 2 > len(boxes) or not box[0, split] < at < box[1, split]:
                complete = False
                continue
            for half in range(2):
                for axis in range(inputs):
                    boxes[queued, 0, axis], boxes[queued, 1, axis] = box[0, axis], box[1, axis]
                boxes[queued, half, split] = at
                queued += 1
        effort[query] = done if complete and done == queued else -done
