"""One job, with and without each feature: write to the customers whose orders are late."""

import json
from typing import Any

from benchmarks.many_tools.stage import Json, Script
from benchmarks.processes import BenchmarkError

_ORDERS = [
    {
        "id": 1000 + n,
        "customer_id": 500 + n,
        "status": "late" if n % 5 == 0 else "shipped",
        "placed": f"2030-01-{n % 28 + 1:02}T09:30:00Z",
        "total": 20.5 + n,
        "items": [{"sku": f"SKU-{n * 7 + k}", "quantity": k + 1} for k in range(2)],
    }
    for n in range(100)
]
_PROGRAM = """\
import asyncio
orders = (await list_orders())["orders"]
late = [order for order in orders if order["status"] == "late"]
customers = await asyncio.gather(*[get_customer(id=order["customer_id"]) for order in late])
await send_email(to=[customer["email"] for customer in customers], text="Your order is late.")
"""
_SENT = '{"sent":20}'


def _schema(value: Any) -> Json:
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: _schema(v) for key, v in value.items()}}
    if isinstance(value, list):
        return {"type": "array", "items": _schema(value[0])}
    return {"type": {str: "string", int: "integer", float: "number"}[type(value)]}


def call(name: str, arguments: Json) -> Json:
    if name == "list_orders":
        return {"orders": _ORDERS}
    if name == "send_email":
        return {"sent": len(set(arguments["to"]))}
    id = arguments["id"]
    address = {"street": f"{id} Harbour Road", "city": "Portsmouth", "postcode": "PO1 3AX"}
    return {"id": id, "name": f"Customer {id}", "email": f"c{id}@example.com", "address": address}


TOOLS = [
    {
        "name": name,
        "description": description,
        "inputSchema": _schema(example) | {"required": list(example)},
        "outputSchema": _schema(call(name, example)),
    }
    for name, description, example in [
        ("list_orders", "List this month's orders.", {}),
        ("get_customer", "Get a customer's details.", {"id": 1}),
        ("send_email", "Send an email to customers.", {"to": ["a"], "text": "a"}),
    ]
]


def job(*, searches: bool, writes_code: bool) -> Script:
    """Without a program, the model still makes all the calls that it can in one turn."""
    if searches:
        queries = ("list orders", "get customer details", "send email")
        found = yield [("search_tools", {"query": query}) for query in queries]
        if not all(tool["name"] in "".join(found) for tool in TOOLS):
            raise BenchmarkError(f"The searches missed a tool: {found}")
    if writes_code:
        [sent] = yield [("run_code", {"code": _PROGRAM})]
    else:
        [listed] = yield [("list_orders", {})]
        late = [order for order in json.loads(listed)["orders"] if order["status"] == "late"]
        customers = yield [("get_customer", {"id": order["customer_id"]}) for order in late]
        to = [json.loads(customer)["email"] for customer in customers]
        [sent] = yield [("send_email", {"to": to, "text": "Your order is late."})]
    if sent.replace(" ", "") != _SENT:
        raise BenchmarkError(f"The job went wrong: {sent}")
