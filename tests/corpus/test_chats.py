"""Chats against TRL's own functions and templates."""

import copy
import json
from datetime import datetime
from importlib.resources import files

import pandas as pd
import pyarrow.parquet
import pytest
import tiny
import transformers

from effdim import EffdimError
from effdim.api.keywords import records_from
from effdim.corpus.reading.sources import read_records
from effdim.corpus.sampling import cut_samples
from effdim.corpus.settings import DatasetSettings, SampleSettings
from effdim.models.tokenizer import Tokenizers
from effdim.models.vocabulary import vocabulary_of


def said(role, content, **more):
    return {"role": role, "content": content} | more


def call(name, **arguments):
    function = {"name": name, "arguments": arguments}
    return {"id": "abcdefghi", "type": "function", "function": function}


def tool(name, **types):
    properties = {key: {"type": kind, "description": key} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties}
    function = {"name": name, "description": "Looks", "parameters": parameters}
    return {"type": "function", "function": function}


def in_parts(turns):
    return [x | {"content": [{"type": "text", "text": x["content"]}]} for x in turns]


ASK, ANSWER = said("user", "What colour is the sky?"), said("assistant", "It is blue.")
WRONG = said("assistant", "It is green.")
RESULT = said("tool", "azure", tool_call_id="abcdefghi")
CALLING = said("assistant", "", tool_calls=[call("look", city="Oslo", radius=0.5)])
TOOLS = [tool("look", city="string", radius="number"), tool("count", n="integer")]
CHATML = "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}"
PARTS_ONLY = CHATML.replace("{{ m.content }}", "{% for x in m.content %}{{ x.text }}{% endfor %}")
FORMS = {
    "messages": {"messages": [ASK, ANSWER]},
    "prompt": {"prompt": [ASK]},
    "begun": {"prompt": [ASK, said("assistant", "It is")]},
    "completion": {"prompt": [ASK], "completion": [ANSWER]},
    "unpaired": {"prompt": [ASK], "completion": [ANSWER], "label": True},
    "preference": {"prompt": [ASK], "chosen": [ANSWER], "rejected": [WRONG]},
    "implicit": {"chosen": [ASK, ANSWER], "rejected": [ASK, WRONG]},
    "tools": {"messages": [ASK, ANSWER], "tools": TOOLS},
    "kwargs": {"prompt": [ASK], "chat_template_kwargs": {"enable_thinking": False}},
    "from": {"conversations": [{"from": x["role"], "value": x["content"]} for x in (ASK, ANSWER)]},
}


def with_template(template):
    """The tiny tokenizer, with this template or the one that TRL keeps under this name."""
    tokenizer = copy.deepcopy(tiny.tokenizer())
    if template.isidentifier():
        path = files("trl") / f"chat_templates/{template}.jinja"
        if not path.parent.is_dir():
            pytest.skip("the TRL that suits the oldest libraries has no folder of templates")
        template = path.read_text("utf-8")
    marks = ["im_start", "im_end", "start", "end", "call", "return", "message", "eot_id"]
    tokenizer.add_tokens([f"<|{mark}|>" for mark in marks], special_tokens=True)
    tokenizer.chat_template = template
    return tokenizer


def corpus_of(tokenizer, source, field=None, **sample):
    dataset = DatasetSettings(str(source)[:999], field=field, min_tokens=1)
    records = records_from(source, {}) if isinstance(source, list) else None

    def read():
        yield from records or read_records(dataset, None, print)

    vocabulary = vocabulary_of(Tokenizers(tokenizer, tokenizer), "auto", "tiny")
    return cut_samples(read, vocabulary, dataset, SampleSettings(length=10**5, **sample), print)


def ids_of(*given, **settings):
    return [window.ids.tolist() for (window,) in corpus_of(*given, **settings).samples]


def assistants(tokenizer, turns):
    ((window,),) = corpus_of(tokenizer, [turns], tokens="assistant").samples
    return tokenizer.decode(window.ids[window.counted].tolist())


def by_trl(tokenizer, row, answer="chosen"):
    from trl.data_utils import apply_chat_template, maybe_convert_to_chatml

    row = maybe_convert_to_chatml(copy.deepcopy(row))
    parts = apply_chat_template(row, tokenizer, tools=row.get("tools"))
    text = "".join(parts.get(name, "") for name in ("text", "prompt", "completion", answer))
    return tokenizer(text, add_special_tokens=False)["input_ids"]


def jsonl(folder, rows):
    (folder / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "a.jsonl"


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["qwen3", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_each_form_gives_the_ids_of_trl(tmp_path, name, form):
    load = with_template if name == "qwen3" else transformers.AutoTokenizer.from_pretrained
    tokenizer, row = load(name), FORMS[form]
    (tmp_path / "alone.json").write_text(json.dumps(row))
    for source in (jsonl(tmp_path, [row]), tmp_path / "alone.json", [row]):
        assert ids_of(tokenizer, source) == [by_trl(tokenizer, row)]
    if "rejected" in row:
        rejected = ids_of(tokenizer, tmp_path / "a.jsonl", field="rejected")
        assert rejected == [by_trl(tokenizer, row, "rejected")]


def test_every_container_gives_the_same_ids(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    counting = said("assistant", "", tool_calls=[call("count", n=3)], reasoning_content="Hm.")
    rows = [
        {"messages": [ASK, CALLING, RESULT, ANSWER], "tools": TOOLS, "chat_template_kwargs": {}},
        {"messages": [ASK, counting], "tools": TOOLS[1:], "chat_template_kwargs": {"a": 1}},
    ]
    tokenizer = with_template("qwen3")
    tokenizer.chat_template += "{{ a }}"
    (tmp_path / "a.json").write_text(json.dumps(rows))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet")
    datasets.Dataset(pyarrow.Table.from_pylist(rows)).save_to_disk(f"{tmp_path}/structs")
    listed = datasets.List(datasets.Json())
    features = {"messages": listed, "tools": listed, "chat_template_kwargs": datasets.Json()}
    as_json = datasets.Dataset.from_list(rows, datasets.Features(features))
    as_json.save_to_disk(f"{tmp_path}/json")
    as_json.to_parquet(tmp_path / "json.parquet")
    sources = [tmp_path / x for x in ("a.json", "a.parquet", "structs", "json", "json.parquet")]
    for name in ("lines", "table"):
        (tmp_path / name).mkdir()
        sources.append(f"hf://{tmp_path / name}")
    sources.append(jsonl(tmp_path / "lines", rows))
    pd.DataFrame(rows).to_parquet(tmp_path / "table/train.parquet")
    sources.append([row | {"tools": json.dumps(row["tools"])} for row in rows])
    for source in sources:
        assert ids_of(tokenizer, source) == [by_trl(tokenizer, row) for row in rows], source


def test_a_null_argument_in_json_is_a_value(tmp_path):
    row = {"messages": [ASK, said("assistant", "", tool_calls=[call("look", city=None)])]}
    tokenizer = with_template("qwen3")
    assert ids_of(tokenizer, jsonl(tmp_path, [row])) == [by_trl(tokenizer, row)]


def test_sharegpts_roles_and_system_column(tmp_path):
    turns = [ASK, said("assistant", '{"name": "look"}'), said("tool", "azure"), ANSWER]
    speakers = ["human", "function_call", "observation", "gpt"]
    shared = [{"from": x, "value": y["content"]} for x, y in zip(speakers, turns, strict=True)]
    source = jsonl(tmp_path, [{"conversations": shared, "system": "Be brief.", "tools": ""}])
    tokenizer = with_template(CHATML)
    expected = by_trl(tokenizer, {"messages": [said("system", "Be brief."), *turns]})
    assert ids_of(tokenizer, source) == [expected]


@pytest.mark.parametrize("template", [CHATML, PARTS_ONLY, "qwen3", "smollm2", "llava_next"])
def test_strings_and_typed_parts_both_reach_any_template(template):
    tokenizer, turns = with_template(template), [ASK, ANSWER]
    fitting = in_parts(turns) if template in (PARTS_ONLY, "llava_next") else turns
    expected = by_trl(tokenizer, {"messages": fitting})
    assert ids_of(tokenizer, [turns, in_parts(turns)]) == [expected, expected]


ARGUMENTS = '{"city": "Oslo", "radius": 0.5}'


@pytest.mark.parametrize(
    ("template", "written"),
    [
        (
            "qwen3",
            '<think>\nHm.\n</think>\n\n<tool_call>\n{"name": "look", "arguments": '
            f"{ARGUMENTS}}}\n</tool_call>",
        ),
        ("llama3_1", f'{{"name": "look", "parameters": {ARGUMENTS}}}'),
        ("gptoss", f" to=functions.look<|channel|>commentary json{ARGUMENTS}"),
    ],
)
def test_reasoning_and_calls_are_the_assistants(template, written):
    turns = [ASK, CALLING | {"reasoning_content": "Hm."}, RESULT, ANSWER]
    assert assistants(with_template(template), turns) == written + ANSWER["content"]


def test_content_that_looks_like_the_template_or_is_split_by_it():
    echo = said("assistant", " </s><s>user\nWhat colour is the sky?\n")
    assert assistants(with_template(CHATML), [ASK, echo, ASK]) == " user\nWhat colour is the sky?\n"
    thought = said("assistant", "<think>\nHm.\n</think>\n\nBlue.")
    counted = assistants(with_template("qwen3"), [ASK, thought, ASK, thought])
    assert counted == "Blue." + thought["content"]


@pytest.mark.parametrize(
    ("template", "turn", "message"),
    [
        (CHATML, CALLING, r"Record 2: .* drops the tool call of turn 2 \(assistant\)"),
        ("qwen3", said("critic", "No."), r"drops the content of turn 2 \(critic\)"),
        (CHATML, said("user", [{"type": "image"}]), r"Turn 2 \(user\) has a part of type 'image'"),
        (CHATML, said("tool", 7), r"Turn 2 \(tool\) has a int as content"),
        (
            CHATML.replace("content", "content.split('@')[0]"),
            said("user", "a@b"),
            "rewrites turn 2",
        ),
        ("gemma", ASK, "refuses the conversation: Conversation roles must alternate"),
    ],
)
def test_what_a_template_cannot_take_is_an_error_that_names_it(template, turn, message):
    with pytest.raises(EffdimError, match=message):
        corpus_of(with_template(template), [[ASK, ANSWER], [ASK, turn]])


def test_tools_that_are_not_json_are_an_error(tmp_path):
    source = jsonl(tmp_path, [{"messages": [ASK], "tools": "look, count"}])
    with pytest.raises(EffdimError, match=r"Record 1 .* 'tools' is not valid JSON"):
        corpus_of(with_template(CHATML), source)


def test_tools_and_reasoning_that_a_template_ignores_are_noted():
    row = {"messages": [ASK, ANSWER | {"reasoning_content": "Hm."}], "tools": TOOLS}
    assert "leaves out reasoning and tools" in corpus_of(with_template(CHATML), [row]).notes[0]
    assert not corpus_of(with_template("qwen3"), [row]).notes


@pytest.mark.parametrize("template", ["llama3_2", "gptoss", "\n{{ strftime_now('%A %B %d') }}"])
def test_a_template_that_prints_the_date_gets_a_fixed_one(monkeypatch, template):
    tokenizer = with_template(template if template.isidentifier() else template + CHATML)
    corpus = corpus_of(tokenizer, [[ASK, ANSWER]])

    class Stopped(datetime):
        now = staticmethod(lambda: datetime.fromisoformat(corpus.chat_date))

    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", Stopped)
    assert corpus.chat_date == "2024-07-26"
    assert corpus.samples[0][0].ids.tolist() == by_trl(tokenizer, {"messages": [ASK, ANSWER]})


def test_no_date_is_recorded_where_none_is_printed():
    row = {"messages": [ASK, ANSWER], "chat_template_kwargs": {"date_string": "1 May"}}
    assert corpus_of(with_template("llama3_2"), [row]).chat_date is None
    assert corpus_of(with_template(CHATML), [row]).chat_date is None


def test_a_long_chat_is_rendered_as_often_as_a_short_one():
    tokenizer, sizes = with_template("qwen3"), []
    apply = tokenizer.apply_chat_template
    tokenizer.apply_chat_template = lambda x, **more: sizes.append(len(x)) or apply(x, **more)
    counted = assistants(tokenizer, [ASK, CALLING, RESULT, ANSWER] * 200)
    assert counted.count("Oslo") == counted.count("It is blue.") == 200
    assert sum(sizes) < 3 * 800


@pytest.mark.parametrize(
    "file", ["tekken_240911.json", "mistral_instruct_tokenizer_241114.model.v7"]
)
def test_mistrals_own_tokenizers_take_chats(file):
    path = str(files("mistral_common") / "data" / file)
    served = transformers.MistralCommonBackend(path)
    trained = transformers.MistralCommonBackend(path, mode="finetuning")
    turns = [ASK, CALLING, RESULT, said("assistant", "Bleu, 蓝色 🦞.")]
    rows = [{"messages": turns, "tools": TOOLS}, {"prompt": [ASK]}]
    answered, asked = (x for (x,) in corpus_of(served, rows).samples)
    assert answered.ids.tolist() == trained.apply_chat_template(turns, TOOLS)["input_ids"]
    assert asked.ids.tolist() == served.apply_chat_template([ASK])["input_ids"]
    ((window,),) = corpus_of(served, [turns], tokens="assistant").samples
    ids = window.ids[window.counted].tolist()
    assert set(ids).isdisjoint(served.all_special_ids)
    counted = served.decode(ids, skip_special_tokens=True)  # or it spells out bytes and blanks
    assert ARGUMENTS in counted and counted.endswith("Bleu, 蓝色 🦞.")
    assert "azure" not in counted and "sky" not in counted
