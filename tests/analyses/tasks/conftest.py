import pytest
import task_data


@pytest.fixture(scope="session")
def bert_folder(tmp_path_factory):
    return task_data.save_bert(tmp_path_factory.mktemp("models") / "bert")


@pytest.fixture(scope="session")
def classes(tmp_path_factory):
    """The keywords of a classification, with a test file."""
    folder = tmp_path_factory.mktemp("classes")
    train = task_data.csv(task_data.labelled(150), folder / "train.csv")
    test = task_data.csv(task_data.labelled(60, seed=1), folder / "test.csv")
    return {"task": "classify", "source": train, "test": test, "label": "category"}
