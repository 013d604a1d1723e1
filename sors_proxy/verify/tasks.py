"""Questions with known answers: generated, or read from a SQuAD-format file."""

import random
import string
from pathlib import Path
from typing import NamedTuple

import msgspec

from sors_proxy.errors import ValidationError
from sors_proxy.verify.replies import without_reasoning

QUESTIONS_A_PASSAGE = 4

_SITES = ("Harbour", "Northgate", "Quarry", "Riverside", "Summit", "Orchard", "Foundry", "Meadow", "Lantern", "Beacon")
_KINDS = ("depot", "clinic", "library", "workshop", "studio", "terminal", "greenhouse", "archive")
_FACTS = (
    ("The door code of the {site} is {value}.", "What is the door code of the {site}?", range(1000, 9999)),
    ("The {site} has {value} parking spaces.", "How many parking spaces does the {site} have?", range(21, 400)),
    ("The {site} opened in {value}.", "In which year did the {site} open?", range(1900, 1999)),
    (
        "Deliveries reach the {site} on {value}.",
        "On which day do deliveries reach the {site}?",
        ("Monday", "Tuesday", "Friday"),
    ),
    (
        "The roof of the {site} is painted {value}.",
        "What colour is the roof of the {site}?",
        ("green", "blue", "red", "white"),
    ),
    (
        "The {site} gets its supplies from {value}.",
        "Where does the {site} get its supplies from?",
        ("Lisbon", "Oslo", "Kyoto"),
    ),
)


class Question(NamedTuple):
    text: str
    answers: tuple[str, ...]

    def is_answered_by(self, reply: str) -> bool:
        said = _normalised(without_reasoning(reply))
        # Text in a script without spaces has no word boundaries to match.
        return any(
            (f" {wanted} " if wanted.isascii() else wanted) in f" {said} "
            for wanted in map(_normalised, self.answers)
            if wanted
        )


class Passage(NamedTuple):
    text: str
    questions: list[Question]


def generate(count: int, seed: int) -> list[Passage]:
    rng = random.Random(seed)
    passages = []
    for number in range(-(-count // QUESTIONS_A_PASSAGE)):
        facts = []
        for name in rng.sample(_SITES, 2):
            site = f"{name} {_KINDS[number % len(_KINDS)]}"
            for statement, question, values in rng.sample(_FACTS, 4):
                value = str(rng.choice(values))
                facts.append((statement.format(site=site, value=value), Question(question.format(site=site), (value,))))
        asked = [question for _, question in rng.sample(facts, QUESTIONS_A_PASSAGE)]
        passages.append(Passage(" ".join(statement for statement, _ in facts), asked))
    return _first_questions(passages, count)


class _Answer(msgspec.Struct):
    text: str


class _Qa(msgspec.Struct):
    question: str
    answers: list[_Answer]


class _Paragraph(msgspec.Struct):
    context: str
    qas: list[_Qa]


class _Article(msgspec.Struct):
    paragraphs: list[_Paragraph]


class _Squad(msgspec.Struct):
    data: list[_Article]


def read_squad(path: Path, count: int, seed: int) -> list[Passage]:
    try:
        squad = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=_Squad)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ValidationError(f"{path} is not a SQuAD-format JSON file in UTF-8: {error}") from None
    passages = []
    for paragraph in (paragraph for article in squad.data for paragraph in article.paragraphs):
        asked = [Question(qa.question.strip(), tuple(a.text for a in qa.answers)) for qa in paragraph.qas if qa.answers]
        if asked:
            passages.append(Passage(" ".join(paragraph.context.split()), asked[:QUESTIONS_A_PASSAGE]))
    if not passages:
        raise ValidationError(f"{path} holds no question with an answer")
    random.Random(seed).shuffle(passages)
    return _first_questions(passages, count)


def _first_questions(passages: list[Passage], count: int) -> list[Passage]:
    taken = []
    for passage in passages:
        if count > 0:
            taken.append(Passage(passage.text, passage.questions[:count]))
        count -= len(passage.questions)
    return taken


def _normalised(text: str) -> str:
    words = text.lower().translate(str.maketrans(string.punctuation, " " * len(string.punctuation))).split()
    return " ".join(word for word in words if word not in ("a", "an", "the"))
