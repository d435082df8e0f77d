"""Which alerts reach a person."""

from streamcp.monitors.alerts import firing, resolved, worsened
from streamcp.ops.notifications import OUTLASTING, Notifications


def alert(kind, key="a", group="g", **facts):
    return firing(kind, (kind, key, group), 10, 5, "", key=key, group=group, **facts)


def ended(*alerts):
    return [resolved(each, 99, "back_to_normal") for each in alerts]


def told(alerts, look_ahead=0, notifications=None):
    notifications, found = notifications or Notifications(), []
    for at, each in enumerate(alerts):
        upcoming = alerts[at + 1 : at + 1 + look_ahead]
        notifications.note(each, is_wanted := notifications.is_wanted(each, upcoming), 0.0, upcoming)
        found += [each] * is_wanted
    return found


PAGE, LARGER, BIAS = map(alert, ("under_coverage", "scores_larger", "bias"))
FLEET = alert("under_coverage", None, None, scope="fleet")


def test_one_change_is_one_story():
    story = [LARGER, PAGE, BIAS, *ended(BIAS, PAGE, LARGER)]
    assert told(story, look_ahead=2) == [PAGE, *ended(PAGE)]
    assert told(story) == [LARGER, PAGE, *ended(PAGE, LARGER)], "a page that comes later is still news"


def test_another_change_and_a_worse_turn_are_told():
    alerts = [PAGE, alert("bias", group="other"), worsened(PAGE, PAGE), alert("bias", key="b")]
    assert told(alerts) == alerts


def test_the_fleet_stands_in_for_its_keys_but_not_for_a_gap():
    gap, later = alert("monitoring_gap", group=None), alert("under_coverage", key="c")
    alerts = [PAGE, FLEET, alert("under_coverage", key="b"), gap, *ended(PAGE, FLEET), later]
    assert told(alerts, look_ahead=1) == [FLEET, gap, *ended(FLEET), later]


def test_pages_that_outlast_the_fleets_are_told_once():
    notifications, pages = Notifications(), [alert("under_coverage", key=key) for key in "abc"]
    told([FLEET, *pages, *ended(pages[0], FLEET)], notifications=notifications)
    assert notifications.outlasting(OUTLASTING - 1) is None
    late = notifications.outlasting(OUTLASTING)
    assert (late.key, "1 more keys" in late.message) == ("b", True)
    notifications.note_outlasting(late, OUTLASTING)
    assert notifications.outlasting(2 * OUTLASTING) is None
    assert told(ended(*pages[1:]), notifications=notifications) == ended(pages[1])


def test_a_storm_of_warnings_is_cut_short_and_one_of_pages_is_not():
    assert len(told([alert("input_drift", key=str(key)) for key in range(50)])) == 5
    assert len(told([alert("under_coverage", key=str(key)) for key in range(50)])) == 50
