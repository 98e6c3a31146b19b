"""PIE's `sentiment`: scores each sentence of a text, with VADER (Hutto and Gilbert, 2014)."""

import json
import re

from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

import cloister

ANALYSER = SentimentIntensityAnalyzer()
SENTENCE = re.compile(r"[^.!?]+[.!?]*")
SAMPLE = (
    "The ward was quiet and the nurses were wonderful! My discharge letter arrived late, which was annoying. "
    "The food was not good at all. Still, I would gladly recommend the clinic to a friend. "
) * 5


def handle(request: cloister.Request) -> str:
    sentences = SENTENCE.findall((request.text() or SAMPLE).strip())
    return json.dumps([ANALYSER.polarity_scores(sentence)["compound"] for sentence in sentences])
