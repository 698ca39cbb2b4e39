"""Writes a transcript as text or subtitles, for a provider that gives only JSON."""

from agentpier.core.messages import Json

_WORDS_PER_CUE = 10


def as_text(transcript: Json, format: str, seconds: float) -> str:
    """A transcript without times becomes one cue of `seconds`."""
    text = str(transcript.get("text") or "")
    if format == "text":
        return f"{text}\n"
    cues = transcript.get("segments") or _cues(transcript.get("words") or [])
    cues = cues or [{"start": 0, "end": seconds, "text": text}]
    is_srt = format == "srt"
    blocks = [] if is_srt else ["WEBVTT"]
    for number, cue in enumerate(cues, 1):
        times = f"{_clock(cue['start'])} --> {_clock(cue['end'])}"
        head = f"{number}\n{times.replace('.', ',')}" if is_srt else times
        blocks.append(f"{head}\n{' '.join(cue['text'].split())}")
    return "".join(f"{block}\n\n" for block in blocks)


def _cues(words: list[Json]) -> list[Json]:
    groups = (words[at : at + _WORDS_PER_CUE] for at in range(0, len(words), _WORDS_PER_CUE))
    return [
        {
            "start": said[0]["start"],
            "end": said[-1]["end"],
            "text": " ".join(w["word"] for w in said),
        }
        for said in groups
    ]


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
