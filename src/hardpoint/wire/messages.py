"""What the generated modules call to get their message classes."""

from google.protobuf import descriptor_pool, message_factory


def message_classes(file_descriptor: bytes) -> dict[str, type]:
    """A .proto file's classes, in a pool of their own: a user's process may hold the same names."""
    file = descriptor_pool.DescriptorPool().AddSerializedFile(file_descriptor)
    return {name: message_factory.GetMessageClass(message) for name, message in file.message_types_by_name.items()}
