"""Changes an input so that it mostly stays JSON, since a parser's depths lie behind its syntax check."""

import ast
import json
from copy import deepcopy
from pathlib import Path

import omniroute

NUMBERS = [0, 1, -1, 0.5, 10**9, 2**63, 10**30, 10**400, 1e308, 1e-320]
ODD_VALUES = [None, True, False, "", " ", [], {}, [[]], [{}], [None], {"type": []}, *NUMBERS]
ODD_TEXTS = ["\n", "\r\n", "\r", "\0", "\ufeff", "\ud83d", "😀", "İ", "ſ", "²", "٣", "\u2028", "\\", '"', "9" * 5000]
ODD_TEXTS += ["\\ud83d", "NaN", "inf", "1e999", "[" * 1100, "\x1b[31m", "0001-01-01", "9999-12-31T23:59:59-23:00"]


def dictionary(sources):
    """The short strings in the code under test, which are the words that it looks for."""
    root = Path(omniroute.__file__).parent
    nodes = (node for each in sources for file in root.glob(each) for node in ast.walk(ast.parse(file.read_bytes())))
    words = set()
    for node in nodes:
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            words.add(node.target.id)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str | bytes) and len(node.value) < 50:
            words.add(node.value if isinstance(node.value, str) else node.value.decode("latin-1"))
    return sorted(words)


def places(holder):
    """Each container below and including `holder`, with each of its keys."""
    for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from places(holder[key])


class Mutator:
    def __init__(self, target, mutate_bytes):
        self.mutate_bytes, self.is_json = mutate_bytes, target.is_json
        self.words = dictionary(target.sources)
        self.donors = [(key, holder[key]) for holder, key in places(target.seeds())]

    def mutate(self, data, random):
        if not self.is_json:
            return self._text(data.decode(errors="replace"), random).encode(errors="replace")
        try:
            document = [json.loads(data)]
            for _ in range(random.choice((1, 1, 2, 4))):
                self._change(*random.choice(list(places(document))[1:] or [(document, 0)]), random)
            return json.dumps(document[0]).encode()
        except (ValueError, RecursionError, IndexError):
            return self.mutate_bytes(data)

    def _change(self, holder, key, random):
        donor_key, donor = random.choice(self.donors)
        match random.randrange(8):
            case 0:
                del holder[key]
            case 1:
                holder[key] = deepcopy(random.choice(ODD_VALUES))
            case 2:
                holder[key] = random.choice(self.words)
            case 3:
                holder[key] = deepcopy(random.choice([each for name, each in self.donors if name == key] or [donor]))
            case 4 | 5 if isinstance(holder, dict):
                name = random.choice([str(donor_key), random.choice(self.words)])
                holder[name] = deepcopy(random.choice([donor, holder[key], random.choice(ODD_VALUES)]))
            case 4 | 5:
                holder.insert(random.randint(0, len(holder)), deepcopy(random.choice([donor, holder[key]])))
            case _ if isinstance(holder[key], str):
                holder[key] = self._text(holder[key], random)
            case _:
                holder[key] = deepcopy(random.choice([donor, [holder[key]], random.choice(NUMBERS)]))

    def _text(self, text, random):
        start = random.randint(0, len(text))
        end = min(len(text), start + random.choice((0, 1, 2, 5, 20, 100)))
        donor = str(random.choice(self.donors)[1])
        match random.randrange(12):
            case 0 | 1 | 2:
                return self.mutate_bytes(text.encode(errors="replace") or b" ").decode(errors="replace")
            case 3:
                middle = text[start:end] * random.choice((2, 3, 10, 40, 20_000 // (end - start + 1)))
            case 4 | 5:
                middle = random.choice(ODD_TEXTS)
            case 6 | 7:
                middle = random.choice(self.words)
            case 8 | 9:
                middle = donor[random.choice((0, random.randint(0, len(donor)))) :][: random.choice((10, 100, 1000))]
            case _:
                middle = ""
        return text[:start] + middle + text[end:]
