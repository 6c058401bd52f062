"""MQTT 5 packets, built without a client."""


def build_publish(topic, payload, first_byte=0x30, properties=b""):
    body = len(topic).to_bytes(2) + topic + bytes([len(properties)]) + properties + payload
    header, length = bytearray([first_byte]), len(body)
    while length > 127:
        length, digit = divmod(length, 128)
        header.append(digit + 128)
    return bytes(header) + bytes([length]) + body
