import gzip
import zlib

import pytest

from modelyard import ConfigError


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_common_encodings_are_recognised(inputs, encoding):
    texts = ["“Déjà”, it’s 5 €…", "Größe", "SÃO, ação", "007"]
    assert inputs("a.txt", "\r\n".join(texts).encode(encoding)) == texts


def test_only_line_ends_split_plain_text(read):
    records = read("a.txt", " a\u2028b\x0c\x85\n\n \nc\rd\n", [], text_key="text")
    assert [(r.line, r.fields["text"]) for r in records] == [(1, " a\u2028b\x0c\x85"), (4, "c\rd")]


def test_a_windows_1252_byte_is_found_far_into_the_file(inputs):
    assert inputs("a.txt", (b"plain " * 100 + b"\n") * 1000 + b"caf\xe9")[-1] == "café"


def test_a_damaged_line_does_not_change_how_the_rest_is_read(inputs):
    assert inputs("a.txt", b"caf\xe9\nb\n" + "né\n".encode()) == [1, "b", "né"]


@pytest.mark.parametrize("damage", [b"\xff\xfe", b"caf\xc3", b"it\xe2\x80", b"\x81", b"\0"])
def test_damage_in_an_ascii_file_does_not_pass_for_windows_1252(inputs, damage):
    assert inputs("a.txt", b"the first line\n" + damage + b"\nlast\n") == [
        "the first line",
        2,
        "last",
    ]


@pytest.mark.parametrize(
    ("text", "encoding"), [("Где моя карта", "cp1251"), ("カードはどこですか", "shift_jis")]
)
def test_another_encoding_is_refused_until_it_is_named(inputs, text, encoding):
    content = f"{text}\n".encode(encoding) * 3
    with pytest.raises(ConfigError, match="--encoding"):
        inputs("a.txt", content)
    assert inputs("a.txt", content, encoding=encoding) == [text] * 3


def test_a_truncated_gzip_gives_its_whole_lines_and_then_an_error(read):
    cut = gzip.compress("".join(f"line {n}\n" for n in range(20_000)).encode())[:-5000]
    whole_lines = zlib.decompressobj(31).decompress(cut).decode().split("\n")[:-1]
    *good, last = read("a.txt.gz", cut)
    assert [record.fields["inputs"] for record in good] == whole_lines
    assert last.line == len(good) + 1
    assert "cut short" in last.error


def test_a_gzip_with_a_wrong_checksum_says_so(read):
    packed = gzip.compress(b"a\n")
    assert "damaged" in read("a.txt.gz", packed[:-8] + bytes(4) + packed[-4:])[-1].error


def test_plain_text_cannot_give_a_second_key(read):
    with pytest.raises(ConfigError, match="no 'targets'"):
        read("a.txt", "a\n", ["inputs", "targets"])


def test_json_values_are_exact_and_required_keys_are_respelled(read):
    [record] = read("a.jsonl", '{"Inputs": "\\ud83d\\ude00", "ID": 123456789012345678901234}\n')
    assert record.fields == {"inputs": "😀", "ID": 123456789012345678901234}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"inputs": "a', "not valid JSON"),
        ('"a"', "expected a JSON object"),
        ('{"text": "a"}', "no key 'inputs'; it has 'text'"),
        ('{"inputs": "a", "inputs": "b"}', "more than once"),
        ('{"inputs": "\\ud83d"}', "surrogate"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_json_line_is_kept_in_its_place(read, line, cause):
    bad, good = read("a.jsonl", f'{line}\n\n{{"inputs": "z"}}\n')
    assert cause in bad.error
    assert (bad.line, good.line, good.fields, good.error) == (1, 3, {"inputs": "z"}, None)


@pytest.mark.parametrize("document", ['[{"inputs": "a"}]', '[\n {"a": 1}\n]', '{\n  "a": 1\n}'])
def test_a_json_document_is_refused_with_a_remedy(read, document):
    with pytest.raises(ConfigError, match="not JSON Lines"):
        read("a.json", document)


def test_a_file_in_which_no_record_has_the_key_is_refused(inputs):
    with pytest.raises(ConfigError, match=r"line 1, .* no key 'inputs'; it has 'text'.*--inputs"):
        inputs("a.jsonl", '{"text": "a"}\n{"text": "b"}\n')
    assert inputs("a.jsonl", '{"text": "a"}\n{"text": "b"}\n{"inputs": "c"}\n') == [1, 2, "c"]
    assert inputs("a.jsonl", '{"text": "a"}\n') == [1]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["£5", "é", "Pääsy estetty", "5 €", "«a»", "007"])
def test_a_short_western_line_is_not_taken_for_another_encoding(inputs, text, encoding):
    assert inputs("a.txt", f"{text}\n".encode(encoding)) == [text]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("asked", [None, "utf-16"])
def test_the_byte_order_of_unmarked_utf_16_is_found(inputs, encoding, asked):
    texts = ["Где 😀", "カード"] * 1000
    assert inputs("a.txt", "\r\n".join(texts).encode(encoding), encoding=asked) == texts


def test_a_doubtful_reading_is_warned_of_and_a_plain_one_is_not(inputs, caplog):
    inputs("a.txt", "Où est ma carte ?\nGröße\n".encode("cp1252"))
    assert not caplog.messages
    inputs("a.txt", "Zgubiłem kartę, proszę ją zablokować\nMoże błąd\n".encode("cp1250"))
    assert "a.txt is read as Windows-1252, but may not be" in caplog.text
