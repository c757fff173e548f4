"""Azure's built-in roles, by the id of their definition."""

from enum import Enum


class Role(Enum):
    ACR_PULL = "7f951dda-4ed3-4680-a7ca-43fe172d538d"
    CLUSTER_USER = "4abbcc35-e782-43d8-92c5-2d3f1bd2253f"
    CLUSTER_ADMIN = "b1ff04bb-8a4e-4dc4-8eb5-8693973ce19b"
    NETWORK_CONTRIBUTOR = "4d97b98b-1d4f-4787-a291-c67834d212e7"
    FILE_WRITER = "69566ab7-960f-475b-8e7c-b3118f30c6bd"
    FILE_READER = "b8eda974-7b85-4f76-af95-65846b26df6d"
    BLOB_WRITER = "ba92f5b4-2d11-453d-a403-e96b0029c9fe"
    BLOB_READER = "2a2b9908-6ea1-4ae2-8e65-a410df84e7d1"
    DATA_SCIENTIST = "f6c7c914-8db3-469d-8ca1-694a8f32e121"
    METRICS_READER = "b0d8363b-8ddd-447d-831f-62ca05bff136"
