"""A stand-in for your system: any function from an input to an answer."""

ANSWERS = {
    ("open", "close"): "We are open from 9:00 to 18:00, Monday to Saturday.",
    ("shipping", "deliver"): "Orders take three working days.",
    ("return", "refund"): "Bring it back within 30 days for a full refund.",
    ("warranty",): "Frames are covered for five years.",
    ("pay", "card"): "We take cards and cash.",
    ("repair",): "Our workshop repairs any make of bike.",
    ("where", "address"): "You will find us at 12 Mill Lane.",
}


def answer(question: str) -> str:
    for keywords, reply in ANSWERS.items():
        if any(keyword in question.lower() for keyword in keywords):
            return reply
    return "Sorry, I don't know."
