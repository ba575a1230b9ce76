"""The floor: a bare aiohttp loop that asks, compares and keeps nothing.

python floor.py CASES.jsonl BASE_URL IN_FLIGHT
"""

import asyncio
import json
import sys
from pathlib import Path

import aiohttp


async def main(path, url, in_flight):
    async def worker(session, lines):
        for line in lines:
            case = json.loads(line)
            body = {
                "model": "gpt-4o-mini",
                "messages": [{"role": "user", "content": case["input"]}],
            }
            async with session.post(f"{url}/chat/completions", json=body) as response:
                reply = await response.json()
            if reply["choices"][0]["message"]["content"] != case["reference"]:
                sys.exit(f"a wrong answer to {case['id']}")

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        with Path(path).open() as lines:
            await asyncio.gather(*(worker(session, lines) for _ in range(int(in_flight))))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
