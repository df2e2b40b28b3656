"""The refund agent as two server processes on PostgreSQL, with a payment service that counts."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.a2a.rig import Client, Refused, answer, state
from turnkit.testing import Use


class Payments:
    """Pays once for each key. For the orders `slow` and `flaky`, the first receipt is lost."""

    def __init__(self):
        self.paid, self.attempts = {}, []
        self.hanging, self.over = asyncio.Queue(), asyncio.Event()

    async def pay(self, request):
        key, payment = request.headers["Idempotency-Key"], await request.json()
        self.paid.setdefault(key, (payment["tenant"], order := payment["order"], payment["cents"]))
        self.attempts.append(order)
        if order == "slow" and self.attempts.count(order) == 1:
            self.hanging.put_nowait(int(request.match_info["replica"]))
            await self.over.wait()
        if order == "flaky" and self.attempts.count(order) == 1:
            request.transport.abort()
        return web.Response(text=f"Receipt {list(self.paid).index(key) + 1}")


def clerk(request):
    """Refunds `ORDER CENTS`, and tries again until it has a receipt or a refusal."""
    if request.step and request.results[-1].startswith(("Receipt", "No.")):
        return request.results[-1]
    order, cents = request.prompt.split()
    return Use("refund", order=order, cents=int(cents))


@pytest.fixture
async def payments():
    payments, app = Payments(), web.Application()
    app.router.add_post("/{replica}", payments.pay)
    async with TestServer(app, host="127.0.0.1") as server:
        payments.url = str(server.make_url("/"))
        yield payments
        payments.over.set()


@pytest.fixture
def replicas(postgres_url, payments, model, deploy, tmp_path):
    model.play(otherwise=clerk)
    env = model.env("embedded", tmp_path)
    env |= {"DATABASE_URL": postgres_url, "APPROVER_TOKEN": "ops-token"}
    env |= {"ACME_TOKEN": "acme-token", "GLOBEX_TOKEN": "globex-token"}
    return [deploy("refund_agent", **env, PAYMENTS_URL=f"{payments.url}{n}") for n in range(2)]


async def test_tenants_stay_apart_and_large_refunds_wait_for_the_approver(replicas, payments, http):
    acme, acme_elsewhere = (Client(http, replica.url, "acme") for replica in replicas)
    globex, ops = acme_elsewhere.as_("globex"), acme_elsewhere.as_("ops")

    for tenant in acme, globex:  # One message id from two tenants is two refunds.
        assert state(await tenant.send("A1 5000", messageId="m1")) == "COMPLETED"
    large, refused = await acme.send("B2 5001"), await globex.send("C3 9000")
    assert state(large) == state(refused) == "AUTH_REQUIRED"

    for method in "GetTask", "CancelTask":
        with pytest.raises(Refused, match="-32001"):
            await globex.call(method, id=large["id"])
    ours, theirs = [(await each.call("ListTasks"))["tasks"] for each in (acme_elsewhere, globex)]
    assert len(ours) == len(theirs) == 2
    assert {task["id"] for task in ours}.isdisjoint(task["id"] for task in theirs)

    approvals = (await ops.rest("GET", "/approvals"))[1]["approvals"]
    routes = {each["caller"]: f"/approvals/{each['id']}" for each in approvals}
    assert (await globex.rest("GET", "/approvals"))[0] == 403
    assert (await acme.rest("POST", routes["acme"], {"allow": True}))[0] == 403
    assert payments.attempts == ["A1", "A1"]

    twice = (each.rest("POST", routes["acme"], {"allow": True}) for each in (ops, acme.as_("ops")))
    assert sorted(status for status, _ in await asyncio.gather(*twice)) == [200, 409]
    await ops.rest("POST", routes["globex"], {"allow": False, "reason": "No."})
    assert answer(await acme.reaches(large, "COMPLETED")) == "Receipt 3"
    assert answer(await globex.reaches(refused, "COMPLETED")) == "No."
    assert [*payments.paid.values()] == [
        ("acme", "A1", 5000),
        ("globex", "A1", 5000),
        ("acme", "B2", 5001),
    ]


async def test_retries_and_a_killed_replica_never_pay_twice(replicas, payments, http):
    clients = [Client(http, replica.url, "acme") for replica in replicas]

    tasks = await asyncio.gather(*(each.send("A1 900", messageId="m1") for each in clients * 4))
    assert {(task["id"], answer(task)) for task in tasks} == {(tasks[0]["id"], "Receipt 1")}
    assert payments.attempts == ["A1"]

    task, ops = await clients[0].send("slow 9000", messageId="m2"), clients[0].as_("ops")
    [request] = (await ops.rest("GET", "/approvals"))[1]["approvals"]
    await ops.rest("POST", f"/approvals/{request['id']}", {"allow": True})
    payer = await asyncio.wait_for(payments.hanging.get(), 60)
    replicas[payer].process.kill()
    survivor = clients[1 - payer]
    assert (await survivor.send("slow 9000", messageId="m2"))["id"] == task["id"]
    assert answer(await survivor.reaches(task, "COMPLETED")) == "Receipt 2"
    assert payments.attempts == ["A1", "slow", "slow"]

    flaky = await survivor.send("flaky 700")  # The connection breaks, and the model tries again.
    assert payments.attempts.count("flaky") == 2
    assert [order for _, order, _ in payments.paid.values()] == ["A1", "slow", "flaky"]
    assert answer(flaky) == "Receipt 3"
