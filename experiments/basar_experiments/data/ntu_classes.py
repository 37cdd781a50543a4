"""The actions of NTU RGB+D 60 and 120, as the data set's authors name them, a little shortened."""

import re
from dataclasses import replace

from basar_experiments.data.dataset import Dataset
from basar_experiments.data.labels import numbered

CLIP_NAME = re.compile(r"S(\d{3})C(\d{3})P(\d{3})R(\d{3})A(\d{3})", re.IGNORECASE)

_ACTIONS = """
    drink water; eat meal/snack; brushing teeth; brushing hair; drop; pickup; throw; sitting down;
    standing up; clapping; reading; writing; tear up paper; wear jacket; take off jacket;
    wear a shoe; take off a shoe; wear on glasses; take off glasses; put on a hat/cap;
    take off a hat/cap; cheer up; hand waving; kicking something; reach into pocket; hopping;
    jump up; make a phone call/answer phone; playing with phone/tablet; typing on a keyboard;
    pointing to something with finger; taking a selfie; check time; rub two hands together;
    nod head/bow; shake head; wipe face; salute; put the palms together; cross hands in front;
    sneeze/cough; staggering; falling; touch head; touch chest; touch back; touch neck;
    nausea or vomiting condition; use a fan; punching/slapping other person; kicking other person;
    pushing other person; pat on back of other person; point finger at the other person;
    hugging other person; giving something to other person; touch other person's pocket;
    handshaking; walking towards each other; walking apart from each other;
    put on headphone; take off headphone; shoot at the basket; bounce ball; tennis bat swing;
    juggling table tennis balls; hush; flick hair; thumb up; thumb down; make ok sign;
    make victory sign; staple book; counting money; cutting nails; cutting paper; snapping fingers;
    open bottle; sniff; squat down; toss a coin; fold paper; ball up paper; play magic cube;
    apply cream on face; apply cream on hand back; put on bag; take off bag;
    put something into a bag; take something out of a bag; open a box; move heavy objects;
    shake fist; throw up cap/hat; hands up; cross arms; arm circles; arm swings;
    running on the spot; butt kicks; cross toe touch; side kick; yawn; stretch oneself; blow nose;
    hit other person with something; wield knife towards other person; knock over other person;
    grab other person's stuff; shoot at other person with a gun; step on foot; high-five;
    cheers and drink; carry something with other person; take a photo of other person;
    follow other person; whisper in other person's ear; exchange things with other person;
    support somebody with hand; finger-guessing game
"""
ACTIONS = tuple(name.strip() for name in _ACTIONS.split(";"))


def ntu_classes(count: int) -> tuple[str, ...]:
    return tuple(class_name(f"A{number + 1:03}") for number in range(count))


def class_name(text: str) -> str:
    """The name of an action's code, such as `A050`. Any other text comes back as it is."""
    number = int(text[1:]) if re.fullmatch(r"A[0-9]{3}", text) else 0
    return ACTIONS[number - 1] if 0 < number <= len(ACTIONS) else text


def with_ntu_classes(data: Dataset) -> Dataset:
    """Name the classes, if they have no names and every clip's own name is NTU's for its label."""
    actions = (CLIP_NAME.search(name) for name in data.names.tolist())
    if data.classes == numbered(len(data.classes)) and all(
        named and int(named[5]) == label + 1
        for named, label in zip(actions, data.labels.tolist(), strict=True)
    ):
        return replace(data, classes=ntu_classes(len(data.classes)))
    return data
