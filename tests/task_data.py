"""Small data sets for the tasks, drawn from the bundled prose, and tiny embedders."""

import json
import re

import numpy as np
import pandas as pd
import tiny

# All of 3 tokens, since texts of one length share a forward pass.
WORDS = [
    word
    for word in sorted(set(re.findall(r"[a-z]{4,7}", tiny.PROSE)))
    if len(tiny.tokenizer().tokenize(f"{word} {word}")) == 6
]
CLASSES = ["007", "7", "=cat"]


def text_about(topic, rng):
    """Some are longer than a window. Most of its words are the topic's."""
    own = WORDS[topic :: len(WORDS) // 6]
    lists = [own if rng.random() < 0.6 else WORDS for _ in range(rng.choice([5, 9, 23]))]
    return " ".join(words[rng.integers(len(words))] for words in lists)


def labelled(count, seed=0):
    rng = np.random.default_rng(seed)
    topics = np.arange(count) % len(CLASSES)
    texts = [text_about(topic, rng) for topic in topics]
    return pd.DataFrame({"text": texts, "category": np.array(CLASSES)[topics]})


def pairs(count, seed=0):
    rng = np.random.default_rng(seed)
    topics = rng.integers(3, size=(count, 2))
    table = pd.DataFrame(
        [[text_about(x, rng) for x in each] for each in topics], columns=["a", "b"]
    )
    return table.assign(score=3 * (topics[:, 0] == topics[:, 1]) + rng.integers(3, size=count) / 2)


def csv(table, path):
    table.to_csv(path, index=False)
    return path


def beir(folder, splits=("test", "dev")):
    """Writes it, and returns its documents, queries and each split's graded judgements."""
    rng = np.random.default_rng(0)
    corpus = [
        {"_id": f"d{at}", "title": WORDS[at] if at % 3 else "", "text": text_about(at % 8, rng)}
        for at in range(80)
    ]
    queries = {f"q{at}": text_about(at % 8, rng) for at in range(20 * len(splits))}
    corpus += [{"_id": id, "title": "", "text": queries[id]} for id in list(queries)[:9]]
    (folder / "qrels").mkdir(parents=True)
    (folder / "corpus.jsonl").write_text("\n".join(map(json.dumps, corpus)))
    lines = [json.dumps({"_id": id, "text": text}) for id, text in queries.items()]
    (folder / "queries.jsonl").write_text("\n".join(lines))
    qrels = {}
    for number, split in enumerate(splits):
        qrels[split] = {
            f"q{at}": {f"d{row}": int(rng.integers(4)) for row in range(at % 8, 80, 8)}
            for at in range(20 * number, 20 * number + 20)
        }
        rows = [f"{q}\t{d}\t{x}\n" for q, each in qrels[split].items() for d, x in each.items()]
        (folder / f"qrels/{split}.tsv").write_text("query-id\tcorpus-id\tscore\n" + "".join(rows))
    documents = {each["_id"]: f"{each['title']} {each['text']}".strip() for each in corpus}
    return documents, queries, qrels


def save_bert(folder):
    import copy

    import torch
    from tokenizers.processors import TemplateProcessing
    from transformers import BertConfig, BertModel

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
    more = {"intermediate_size": 32, "max_position_embeddings": tiny.CONTEXT}
    config = BertConfig(vocab_size=tiny.VOCABULARY, initializer_range=0.2, **sizes | more)
    BertModel(config).save_pretrained(folder)
    tokenizer = copy.deepcopy(tiny.tokenizer())
    frame = TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)])
    tokenizer.backend_tokenizer.post_processor = frame
    tokenizer.save_pretrained(folder)
    return folder


def embedder(base, pooling="mean", include_prompt=True, further=(), **options):
    """A SentenceTransformer that reads 40 tokens. `further` names its modules after the pooling."""
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    torch.manual_seed(0)
    known = {
        "Dense": lambda: modules.Dense(32, 24),
        "LayerNorm": lambda: modules.LayerNorm(24),
        "Normalize": modules.Normalize,
    }
    listed = [
        modules.Transformer(str(base), max_seq_length=40),
        modules.Pooling(32, pooling, include_prompt=include_prompt),
        *(known[name]() for name in further),
    ]
    return SentenceTransformer(modules=listed, device="cpu", **options)


def layer_vectors(folder, texts, layer, pooling="mean"):
    """From transformers' own report on one padded batch, through any final norm."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    model = AutoModel.from_pretrained(folder).requires_grad_(False)
    cut = {"truncation": True, "max_length": tiny.CONTEXT}
    batch = AutoTokenizer.from_pretrained(folder)(list(texts), padding=True, **cut)
    given = {name: torch.tensor(batch[name]) for name in ("input_ids", "attention_mask")}
    states = model(**given, output_hidden_states=True).hidden_states
    is_normed = layer == len(states) - 1 or not hasattr(model, "ln_f")
    state = (states[layer] if is_normed else model.ln_f(states[layer])).double().numpy()
    rows = [
        each[:length] for each, length in zip(state, given["attention_mask"].sum(1), strict=True)
    ]
    return np.stack([each.mean(0) if pooling == "mean" else each[-1] for each in rows])
