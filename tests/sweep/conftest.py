import pytest
from mlflow import MlflowClient


@pytest.fixture
def logged():
    """The jobs' runs in a store, oldest first."""

    def call(uri, kind="run"):
        client = MlflowClient(uri if isinstance(uri, str) else f"sqlite:///{uri}/outputs/mlflow.db")
        experiment = client.get_experiment_by_name("effdim").experiment_id
        return client, client.search_runs([experiment], f"tags.`effdim.kind` = '{kind}'")[::-1]

    return call
