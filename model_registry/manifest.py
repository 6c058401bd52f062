"""The schema of a bundle's manifest.json. Field names are stored keys."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

FORMAT_VERSION = 2
"""The newest readable format. Increment when an older agent would run a new bundle incorrectly."""

Identifier = Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9_.+-]{0,63}$")]
DisplayText = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f\x7f-\x9f]{0,300}$")]


class FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class EmbedderInput(FrozenModel):
    """A network's input format, with pixels scaled as (pixel - mean) / std. Defaults are SFace's.

    Its `repr`, class name included, is hashed into the feature space id and must not change.
    """

    size: int = Field(default=112, ge=16, le=512)
    channels: Literal["rgb", "bgr"] = "rgb"
    layout: Literal["nchw", "nhwc"] = "nchw"
    mean: float = 0
    std: float = Field(default=1, gt=0)


class Licence(FrozenModel):
    licence: DisplayText
    makers: DisplayText = ""
    origin: DisplayText = ""


class Manifest(FrozenModel):
    format: int = 1
    """The oldest format that describes this bundle, so that older agents run it if they can."""

    pipeline: Identifier
    feature_space: Annotated[str, StringConstraints(pattern=r"^[a-z0-9_.-]{1,64}$")]
    """Two vectors can be compared only if they share this id."""

    detector: Literal["yunet", "cascade"]
    extractor: Identifier
    preprocessing: Literal[1, 2] = 1
    """2 needs format 2: the cascade locates the eyes, and wavelets and block SVD read gradients."""

    embedder: EmbedderInput | None = None
    liveness: dict[Identifier, Annotated[float, Field(ge=1, le=10)]]
    """The crop width of each liveness model, in face widths. Empty if liveness is disabled."""

    tries_per_visit: int = Field(ge=1, le=10)
    """Signed with the models because the threshold is calibrated for this attempt count."""

    licences: dict[Identifier, Licence]
    """The licence of each third-party member."""

    @property
    def supports_template_matching(self) -> bool:
        """Whether a door can match offline, from one vector per person."""
        return self.embedder is not None and self.pipeline.partition("+")[2] in ("", "cosine")
