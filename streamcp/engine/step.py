"""The compiled loop over the tape. tape.py explains the whole, and this is its format.

A step is six words of eight bytes, and then whatever its flags call for:

    flags   group   target   seq   point   y

    ISSUE                  a prediction is made. With a `group`, its intervals go in the next free ticket.
                           In the place of `y` is the time, or 0
      OWN_TICKET           then comes the ticket, of a region that was served elsewhere
      INPUTS               then come an input detector's `wiring`, and the values
    SETTLE                 an outcome is scored, in the next free score row. `target` is its monitor, or 0 for none
      no `group`           then comes the score row, as a predictor in Python made it
      OWN_TICKET           then comes the ticket, of an earlier batch
      otherwise            the rest of `flags`, above `FLAG_BITS`, is the ticket's number in this batch

`group`, `target` and the first two words of a wiring are the handles of blocks. The loop stops before a step
for which some block has no room, and after one that brings news. `progress` says how far it has come.
"""

import struct

import numpy as np

from streamcp.conformal import intervals
from streamcp.conformal.compiled import Array, Direct, inlined, kernel
from streamcp.monitors.detectors import input_bets, outcome_bets
from streamcp.monitors.explain import sample

ISSUE, SETTLE, INPUTS, OWN_TICKET = 0, 1, 2, 4
FLAG_BITS = 3
FLAGS, GROUP, TARGET, SEQ, POINT, Y, WORDS = range(7)
pack_step = struct.Struct("4q2d").pack
WORD, ISSUED, SETTLED = range(3)  # of `progress`
DONE, INPUT_NEWS, OUTCOME_NEWS, SAMPLE_FULL, INPUTS_FULL, GROUP_FULL, HISTORY_FULL = range(7)


@inlined
def _issue(words: Array, numbers: Array, progress: Array, stride: int, tickets: Array) -> int:
    at, news = progress[WORD], 0
    end = at + WORDS + (tickets.shape[1] if words[at + FLAGS] & OWN_TICKET else 0)
    if words[at + FLAGS] & INPUTS:
        detector, rows, count = words[end], words[end + 1], words[end + 2]
        if not sample.has_room(rows):
            return SAMPLE_FULL
        if not input_bets.has_room(detector):
            return INPUTS_FULL
        sample.add_packed(rows, words[at + SEQ], words[end + 3 : end + 3 + count], numbers[end + 3 + count :])
        news = input_bets.take(detector, rows, stride)
        end += 3 + 2 * count
    if words[at + FLAGS] & OWN_TICKET:
        for column in range(tickets.shape[1]):
            tickets[progress[ISSUED], column] = numbers[at + WORDS + column]
    elif words[at + GROUP]:
        intervals.issue_into(
            words[at + GROUP], numbers[at + POINT], numbers[at + Y], tickets[progress[ISSUED]]
        )
    progress[WORD] = end
    progress[ISSUED] += 1
    return INPUT_NEWS if news else DONE


@inlined
def _settle(
    words: Array, numbers: Array, progress: Array, tuning: Array, most_kept: int, tickets: Array, row: Array
) -> int:
    at = progress[WORD]
    flags, group, watch, end = words[at + FLAGS], words[at + GROUP], words[at + TARGET], at + WORDS
    if watch and not outcome_bets.has_room(watch):
        return HISTORY_FULL
    if group:
        ticket = numbers[end : end + tickets.shape[1]] if flags & OWN_TICKET else tickets[flags >> FLAG_BITS]
        if not intervals.has_room(group, most_kept, ticket):
            return GROUP_FULL
        intervals.settle_into(group, ticket, numbers[at + POINT], numbers[at + Y], words[at + SEQ], row)
        end += len(ticket) if flags & OWN_TICKET else 0
    else:
        for column in range(len(row)):
            row[column] = numbers[end + column]
        end += len(row)
    progress[WORD] = end
    progress[SETTLED] += 1
    return OUTCOME_NEWS if watch and outcome_bets.take(watch, tuning, row) else DONE


@Direct
@kernel
def run(
    steps: bytearray,
    position: bytearray,
    monitor_tuning: bytes,
    most_kept: int,
    all_tickets: bytearray,
    ticket_width: int,
    all_rows: bytearray,
    row_width: int,
) -> int:
    """Return why it stopped."""
    words, numbers = np.frombuffer(steps, np.int64), np.frombuffer(steps, np.float64)
    progress, tuning = np.frombuffer(position, np.int64), np.frombuffer(monitor_tuning, np.float64)
    tickets = np.frombuffer(all_tickets, np.float64).reshape(-1, ticket_width)
    rows = np.frombuffer(all_rows, np.float64).reshape(-1, row_width)
    stop = DONE
    while stop == DONE and progress[WORD] < len(words):
        if words[progress[WORD] + FLAGS] & SETTLE:
            stop = _settle(words, numbers, progress, tuning, most_kept, tickets, rows[progress[SETTLED]])
        else:
            stop = _issue(words, numbers, progress, int(tuning[outcome_bets.STRIDE]), tickets)
    return stop
