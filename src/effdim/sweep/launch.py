"""What the command tells its jobs, in whatever process or on whatever node they run."""

import json
from dataclasses import asdict, dataclass

from hydra.conf import HydraConf
from omegaconf import DictConfig, open_dict, read_write

from effdim.errors import EffdimError

_VARIABLE = "EFFDIM_HANDOVER"


@dataclass(frozen=True)
class Handover:
    sweep_folder: str  # a job's own hydra.sweep.dir may resolve to another
    scratch: str  # a folder on the command's machine
    process: int
    visible_gpus: str | None  # the command's CUDA_VISIBLE_DEVICES

    def pass_on(self, config: DictConfig, multirun: bool) -> None:
        value = "x" + json.dumps(asdict(self)).encode().hex()  # nothing that Hydra would read
        with read_write(config.hydra):
            if multirun:  # each job's config is composed anew, from the overrides
                config.hydra.overrides.hydra.append(f"++hydra.job.env_set.{_VARIABLE}={value}")
            else:
                with open_dict(config.hydra.job.env_set):
                    config.hydra.job.env_set[_VARIABLE] = value


def received(hydra: HydraConf) -> Handover:
    if (value := hydra.job.env_set.get(_VARIABLE)) is None:
        raise EffdimError(
            f"The config {hydra.job.config_name} does not build on effdim's own. "
            "Begin it with this line:\ndefaults: [config, _self_]"
        )
    return Handover(**json.loads(bytes.fromhex(value[1:])))
