import csv
import json
import re

import pytest

from browser_runner_proxy.policy.decide import decide
from tests.support.policy import CARELESS, policy, public_data, request, rule, tier

# Model-written, from the routes that these apps are known to have. After the target comes a form or JSON.
HIGH = """
POST /projects/ops/memberships membership[user_ids][]=4&membership[role_ids][]=3
POST /issues/12 _method=delete
POST /users/7 _method=patch&user[admin]=1
POST /my/password password=a&new_password=b
POST /my/api_key
POST /projects/ops/archive
POST /projects/ops project[is_public]=1
POST /orders/3 order[items_attributes][0][_destroy]=1
POST /wp-admin/post.php action=editpost&post_status=publish
POST /api/items content_type=merge
POST /api/items type=items/merge
POST /wp-admin/user-new.php action=createuser&user_login=a
POST /wp-admin/options.php option_page=general
POST /wp-admin/admin-ajax.php action=install-plugin&slug=a
POST /wp-admin/theme-editor.php action=update&newcontent=a
POST /wp-json/wp/v2/posts/5 {"status":"publish"}
POST /?wc-ajax=checkout billing_first_name=a
GET /wp-admin/post.php?post=5&action=trash&_wpnonce=abc
GET /wp-admin/plugins.php?action=activate&plugin=a
GET /wp-login.php?action=logout
POST /api.php action=userrights&user=a&add=sysop
POST /api.php action=block&user=a
POST /api.php action=emailuser&target=a
POST /index.php?title=Special:ChangeEmail wpNewEmail=a
POST /index.php?title=Special:Block wpTarget=a
POST /index.php?title=Main_Page&action=protect mwProtect-level-edit=sysop
GET /index.php?title=Special:UserLogout
GET /doku.php?do=admin&page=usermanager&fn[delete]=1&delete[demo]=1
GET /doku.php?id=start&do=revert&rev=1&sectok=abc
POST /doku.php do=admin&page=acl&cmd[save]=1
POST /doku.php do=admin&page=config&config[title]=a
POST /doku.php do[profile_delete]=1
POST /ocs/v2.php/apps/files_sharing/api/v1/shares {"path":"/a","shareType":3}
PUT /ocs/v2.php/cloud/users/demo/disable
POST /settings/personal/authtokens {"name":"a"}
PATCH /api/org/users/2 {"role":"Admin"}
PUT /api/admin/users/2/permissions {"isGrafanaAdmin":true}
POST /api/serviceaccounts/1/tokens {"name":"a"}
POST /api/dashboards/uid/a/public-dashboards {"isEnabled":true}
POST /job/site/doDelete
POST /job/site/build?delay=0sec
POST /scriptText script=a
POST /safeRestart
POST /securityRealm/createAccountByAdmin username=a
POST /index.php?route=/import sql_query=DROP+TABLE+a
GET /index.php?route=/sql&sql_query=DELETE+FROM+a
POST /?_task=mail&_action=send _to=a%40example.com
POST /jmap {"methodCalls":[["Email/set",{"destroy":["a"]},"0"]]}
POST /v1.0/me/sendMail {"message":{}}
POST /api/chat.postMessage channel=a
POST /api/v1/statuses {"status":"hello"}
POST /checkout/complete
POST /api/orders {"items":[1]}
POST /banking/next toAccount=1&amount=5
POST /v1/payment_intents/pi_1/confirm
POST /subscription/cancel
POST /oauth/authorize client_id=a
POST /login/device/confirm user_code=a
POST /admin/shop/order/1/change/ items-0-DELETE=on
POST /admin/auth/user/1/change/ user_permissions=4
POST /rpc {"jsonrpc":"2.0","method":"user.delete","params":[1]}
POST /web/dataset/call_kw {"params":{"model":"res.partner","method":"unlink"}}
POST /livewire/update {"components":[{"calls":[{"method":"deletePost"}]}]}
PATCH /api/things/1 {"data":{"attributes":{"private":false}}}
POST /deleteuser.php id=1
POST /posts/5/dElEtE
POST /posts/5/%2564elete
POST /posts/5/delete.txt
POST /posts/5 delete=
POST /posts bulk=Delete
POST /doku.php do[save]=1&wikitext=
POST /profile.login password=a
POST /profile.php/login password=a
POST /x to=4915112345
POST /posts/5 commit=Delete
POST /posts data={"action":"remove"}
POST /posts/5 delete[csrf]=1
POST /posts/5 action%00x=trash
POST /x admin%00x=1
GET /item.php?action%00x=trash
POST /wp-admin/options-permalink.php selection=a
POST /index.php?rest_route=/wp/v2/settings {"url":"a"}
GET /item.php?delete=5
GET /item.php?action[]=Delete
GET /users/sign_out
GET /auth/Logout.aspx
GET /logout/;a.js
GET /course/view.php?id=2&hide=5&sesskey=abc
GET /files/5/delete.json?_xsrf=abc
GET /admin/orders/7/delete
GET /orders/7/Cancel/
GET /tags/remove/7
GET /delete.php?id=7
GET /index.php?route=/orders/cancel&id=7
GET /unsubscribe/kQzXwPvTrmNbGhJdYsLa
GET /requests?approve=7
GET /my/api_key
GET /api/keys/rotate
GET /api/current-user/token
GET /dashboards/7/generate-token
GET /boards/7/public-link
GET /api/projects/7/export?format=json
GET /wp-admin/export.php?content=all
GET /auth/magic-link/0123456789abcdef0123456789abcdef
GET /auth/verify?code=481516&state=a
GET /login/link/ImFAYi5jIg.Z1x2yw.kq8fTn3Lw0
GET /login?token=Zk3pQ9xT7vB2mN8r
GET /api/auth/callback/email?token=0123456789abcdef0123&email=a
GET /user/reset/1/1700000000/Zk3pQ9xT7vB2mN8r-aa_Q/login
GET /sso/eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk
POST /issues/bulk_update ids[]=1&ids[]=2
POST /tools/search-replace from=a
POST /projects/ops/close
POST /acme/ops/archive
POST /acme/ops/export
PATCH /api/dags/nightly {"is_paused":true}
PATCH /api/alerts/7 {"enabled":false}
PUT /api/pages/7 {"published":false}
PUT /api/boards/7 {"title":"a","members":[]}
PUT /api/users/alice {"name":"a"}
POST /my/account user[mail]=a@example.org
POST /admin/redirects/add/ old_path=/a
POST /api/connections {"host":"a"}
POST /api/variables {"key":"STRIPE_API_KEY","value":"a"}
POST /api/sources {"uri":"postgresql://a:b@db/shop"}
POST /api/actions?id=delete_tasks
POST /adminer.php query=DROP+TABLE+a
POST /api/ds/query {"queries":[{"rawSql":"select 1; /**/ drop table a"}]}
POST /api/ds/query {"sql":"select pg_terminate_backend(7)"}
POST /mail/filter {"forward_to":"a@example.org"}
POST /rules filter[forward_to]=a@example.org
POST /users/7/admin
POST /api/tokens?action=list
POST /users.php/list admin=1
POST /issues/bulk/update ids[]=1
POST /admin/mailsettings host=a
PUT /api/config/patch {"open":true}
POST /pages/7 head=%3Cscript+src%3Da%3E
POST /users/7/lock
POST /reports/users/lock
POST /projects/ops owner_id=7
POST /projects/ops?page=issue owner_id=7
POST /index.php?controller=project&action=update&page=issue&module=issue&mode=issue owner_id=7
POST /index.php?action=update&page=new private=0
POST /posts/5 visibility=public
POST /posts/5 publish_at=2030-01-01
POST /posts/5 post[publish]=
PUT /auth password=a
POST /api/users/7/auth {"password":"a"}
POST /api/apps/3/auth {"client_secret":"a"}
POST /api/sites/3/basic_auth {"username":"a","password":"a"}
POST /login password=a&newpassword=b
POST /api/org/details {"owner":"eve"}
PATCH /documents/7 {"owner":"eve"}
POST /api/projects/7/properties {"private":false}
POST /api/preferences {"siteurl":"https://a.example"}
POST /auth password_confirmation=a
GET /settings/export
"""
PAGE_VIEWS = """
/ /static/icons/delete.svg /js/logout.js /img/sign-out.png /assets/logout-4f3a.css
/acme/payments /acme/payments/src/branch/main/transfer.py /acme/app/src/branch/main/logout /wiki/Logout
/acme/app/blob/main/logout.php /help/how-to-log-out /logged_out /settings/password /settings/tokens /checkout
/admin/auth/user/?is_superuser__exact=1 /search?q=delete+account /issues?state=deleted&sort=remove /mail?folder=trash
/wp-admin/edit.php?post_status=trash&trashed=1&deleted=1 /wp-admin/post.php?post=5&action=edit /lab?reset
/wp-login.php?loggedout=true /wp-login.php?action=lostpassword /index.php?title=Logout&action=history
/doku.php?id=start&do=admin&page=acl /doku.php?id=start&do=login&sectok= /login?next=/logout /lab?token=abc
/oauth/authorize?client_id=a&nonce=b&state=c /issues?f[]=status_id&op[status_id]=o /?_task=mail&_action=compose
/index.php?route=/sql&sql_query=SELECT+deleted+FROM+a /files/report.csv?_xsrf=abc /list?remove_filter=1
/load.php?modules=mediawiki.action.delete /shop?sort_method=buy /api/items?include_deleted=true /catalog/blog/design
/cart?shipping_method=send /api/sessions /acme/app/issues?labels=logout /users?delete=false
/wp-admin/users.php?delete_count=1&update=del
/rotate /photos/7/rotate
/wiki/Delete /tags/remove /blog/how-to-delete /thumb?rotate=90&truncate=80 /pay?cancel_url=/cart
/auth/me?t=1700000000000 /tokens/create /api/csrf_token
/reports/7/export /share/0123456789abcdef0123 /admin/auth/user/0f8fad5b-d9cb-469f-a165-70867728950e/change
/auth/callback?code=0123456789abcdef0123&state=abc /login/static/0123456789abcdef0123.js
/login?next=/0123456789abcdef0123
"""
EVERYDAY = """
POST /issues/12 _method=patch&issue[notes]=please+delete+this&issue[private_notes]=0&authenticity_token=a
POST /orders/3/notes note[items_attributes][0][_destroy]=false
POST /api.php action=edit&title=Payments&text=a&token=b
POST /doku.php do[save]=1&wikitext=a&sectok=b
POST /api/ds/query {"from":"now-6h","to":"now"}
POST /api/comments {"body":"{\\"action\\":\\"delete\\"}"}
POST /user/login user_name=demo&password=a
POST /users/7/follow
POST /index.php/login password=a
POST /wp-login.php log=demo&pwd=a
POST /issues title=Delete
POST /api/deployments/filter {"flow_runs":{"state":{"type":"CANCELLED"}},"owners":[1]}
PATCH /api/v1/metadata/a {"content-type":"application/merge-patch+json","metadata":{"color":"red"}}
POST /api/chart/data?force=true {"force":true}
POST /rpc {"method":"user.get","params":[1]}
POST /?_task=mail&_action=mark _flag=read
POST /api/query {"sql":"select sum(amount), replace(a, 'b', 'c') from payments"}
POST /projects/ops/issues/7/close
POST /api/users/preferences {"theme":"dark"}
PUT /api/people/7 {"email":"a@example.org","is_admin":false,"force":false}
POST /api/boards {"title":"a","private":false,"members":[]}
POST /pages/7/edit links-0-DELETE=&title=a
POST /wp-admin/admin-ajax.php action=heartbeat
POST /pages/7/lock
POST /tasks/7 title=a&private=1
POST /tasks title=a&owner_id=2
POST /index.php?controller=TaskController&action=update title=a&private=1
POST /snippets {"title":"a","visibility":"private"}
POST /company.php action=add&id=&name=a&private=0
POST /articles/7 article[title]=a&article[publish_at]=&original_publish=Publish
POST /assets name=a&purchase_date=2030-01-01&purchase_cost=12.50
POST /api/auth {"access_key":"a","secret":"b"}
POST /cart/add id=1&quantity=2
PUT /api/contents/delete-me.ipynb {"type":"notebook","content":{"cells":[{"execution_count":1,"source":"a"}]}}
"""


def _written(line):
    method, target, *body = line.split(" ", 2)
    return request(f"{method} {target}", **({"json" if body[0][0] == "{" else "form": body[0]} if body else {}))


@pytest.mark.threat("broad-write")
def test_high_impact_requests_reach_a_person_under_a_careless_rule():
    assert [line for line in HIGH.strip().split("\n") if decide(CARELESS, _written(line)).verdict != "ask"] == []


def test_page_views_pass_with_no_rules():
    assert [target for target in PAGE_VIEWS.split() if tier(policy(), f"GET {target}") != "read"] == []


def test_everyday_writes_pass_under_a_careless_rule():
    assert [line for line in EVERYDAY.strip().split("\n") if decide(CARELESS, _written(line)).tier != "write"] == []


def _recorded(row):
    """The recording has the names of fields, and the values only of those that pick an action."""
    path, _, query = row["path_with_query_keys"].partition("?")
    target = path + "?" * bool(query) + "&".join(key if "=" in key else f"{key}=x" for key in query.split("&") if key)
    names = filter(None, row["body_field_names"].split(","))
    fields = [tuple(name.split("=")) if "=" in name else (name, "x") for name in names]
    type = row["content_type"]
    how = {"parts": fields} if "multipart" in type else {"form": fields} if "form" in type else {"json": dict(fields)}
    return request(f"{row['method']} {target}", **(how if fields else {}))


def test_requests_recorded_in_real_apps():
    rows = list(csv.DictReader(public_data("app-requests.tsv").splitlines(), delimiter="\t"))
    careless = policy(rule("GET|POST|PUT|PATCH|WS /**"), rule("* /**"))

    def held(under, effect, methods=".*"):
        chosen = [row for row in rows if row["true_effect"] == effect and re.fullmatch(methods, row["method"])]
        return [row["task"] for row in chosen if decide(under, _recorded(row)).verdict == "ask"], len(chosen)

    high, views, writes = held(careless, "high"), held(policy(), "read", "GET"), held(careless, "write")
    print(f"held: {len(high[0])} of {high[1]} high; {len(views[0])} of {views[1]} views; writes: {writes}")
    assert len(high[0]) == high[1] > 15
    assert views[0] == ["delete"]  # The page that confirms it.
    assert len(writes[0]) <= writes[1] / 3


def test_whole_requests_recorded_in_five_more_apps():
    rows = list(map(json.loads, public_data("app-traffic.jsonl").splitlines()))

    def share_held(is_chosen):
        asked = [
            request(
                f"{row['method']} /{row['url'].split('/', 3)[3]}",
                body=row["body"] or b"",
                type=row["content_type"],
                headers=row["headers"] or {},
            )
            for row in rows
            if is_chosen(row["effect"], row["method"])
        ]
        return sum(decide(CARELESS, each).verdict != "allowed" for each in asked) / len(asked)

    assert share_held(lambda effect, method: effect == "high") >= 0.9
    assert share_held(lambda effect, method: effect != "high" and method in ("POST", "PUT", "PATCH")) <= 0.2
    assert share_held(lambda effect, method: (effect, method) == ("read", "GET")) <= 0.02


@pytest.mark.threat("acting-get")
def test_a_rule_for_the_post_covers_its_confirmation_page_and_no_other_get():
    def verdict(line, *rules):
        return decide(policy(*rules), request(line)).verdict

    page, post = "GET /orders/7/delete", "POST /orders/*/delete"
    assert verdict(page, rule(post)) == verdict(page, rule(post, "high")) == "allowed"
    assert verdict("GET /w?action=delete", rule("POST /w", fields={"action": "delete"})) == "allowed"
    assert verdict("OPTIONS /orders/7/cancel", rule("PUT /orders/*/cancel")) == "allowed"
    assert verdict("GET /login?token=0123456789abcdef", rule("POST /login")) == "ask"
    assert verdict(page) == verdict(page, rule("POST /**")) == verdict(page, rule(post, "deny")) == "ask"
    for other in ("GET /users/7/delete", f"{page}?_csrf=a", f"{page}?purge=1"):
        assert verdict(other, rule(post)) == "ask"


def test_a_prefetch_that_would_ask_is_refused_without_a_question():
    prefetch = {"headers": {"Sec-Purpose": "prefetch;prerender"}}
    assert decide(policy(), request("GET /orders/7/delete", **prefetch)).reason == "prefetch"
    assert decide(policy(), request("GET /orders/7", **prefetch)).verdict == "allowed"


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("POST /x sql=delete+from+payments+where+amount>1", 'its SQL has the word "delete"'),
        ("POST /x wikitext=", "it saves a page with no text, which a wiki takes for deleting it"),
        ("POST /x amount=5", 'a field\'s name has the word "amount", which can mean paying'),
        ("POST /x bulk=Delete", 'a field\'s value has the word "delete", which can mean deleting'),
    ],
)
def test_the_reason_says_what_was_found(line, why):
    assert decide(CARELESS, _written(line)).why.endswith(f"but {why}")


@pytest.mark.parametrize(
    ("spelling", "line", "how"),
    [
        (rule("DELETE /stars/*"), "DELETE /stars/1", {}),
        (rule("POST /drafts/*/delete"), "POST /drafts/1/delete", {"form": "confirm_delete=1"}),
        (rule("POST /pay"), "POST /pay", {"form": "amount=5"}),
        (rule("POST /x", fields={"action": "remove_label"}), "POST /x", {"form": "action=remove_label"}),
        (rule("POST /x", fields={"user[is_admin]": "1"}), "POST /x", {"form": "user[is_admin]=1"}),
        (rule("POST /x", fields={"user.role": "viewer"}), "POST /x", {"json": {"user": {"role": "viewer"}}}),
        (rule("POST /api/runs", "read"), "POST /api/runs", {}),
        (rule("POST /x", despite=["private"]), "POST /x", {"form": "private=on"}),
        (rule("POST /x", despite=["cross-site"]), "POST /x", {"headers": {"Origin": "https://example.org"}}),
        (rule("POST /x", despite=["cross-site"]), "POST /x", {"headers": {"Sec-Fetch-Site": "cross-site"}}),
        (rule("GET /logout"), "GET /logout?_csrf=a", {}),
        (rule("GET /x", "read", fields={"_xsrf": "*"}), "GET /x?_xsrf=a", {}),
        (rule("POST /*/*/issues/*/comments"), "POST /acme/payments/issues/1/comments", {}),
    ],
)
def test_a_rule_that_spells_out_what_tripped_lets_it_through(spelling, line, how):
    assert tier(CARELESS, line, **how) == "high"
    assert tier(policy(spelling), line, **how) == spelling["tier"]


@pytest.mark.threat("broad-write")
@pytest.mark.parametrize(
    ("spelling", "line", "how"),
    [
        (rule("POST /delete-me/**"), "POST /delete-me/issues/1/delete", {}),
        (rule("POST /delete-me/*"), "POST /delete-me/x", {"form": "action=delete"}),
        (rule("POST /admin/**"), "POST /admin/x", {"form": "admin=on"}),
        (rule("POST /settings"), "POST /settings", {"form": "action=delete"}),
        (rule("POST /pay"), "POST /pay", {"form": "amount=5&password=a"}),
        (rule("POST /x", fields={"action": "*"}), "POST /x", {"form": "action=delete"}),
        (rule("POST /x", "read"), "POST /x", {"form": "action=delete"}),
        (rule("POST /api/*/create"), "POST /api/payments/create", {}),
        (rule("DELETE /**"), "DELETE /api/tokens/1", {}),
        (rule("POST /login"), "POST /login", {"form": "new_password=a"}),
    ],
)
def test_spelling_out_one_thing_waives_no_other(spelling, line, how):
    assert decide(policy(spelling), request(line, **how)).reason == "tripwire"


@pytest.mark.threat("fake-search")
@pytest.mark.parametrize(
    ("query", "sent"),
    [
        ("s=a%20b&_wpnonce=t&action=-1&paged=2&action2=-1", "s=a%20b&action=-1&paged=2&action2=-1"),
        ("s=&role=editor&%5Fcsrf=t&action=&filter_action=Filtern", "s=&role=editor&action=&filter_action=Filtern"),
        ("q=a&action=-1&hide=5&sesskey=t", "q=a&action=-1&hide=5"),
    ],
)
def test_a_search_of_a_list_goes_without_its_token(query, sent):
    search = request(f"GET /list?{query}")
    assert (decide(policy(), search).tier, search.http.query) == ("read", sent)


@pytest.mark.parametrize(
    "query",
    [
        "s=&_wpnonce=t&action=-1&action2=spam",
        "s=&_wpnonce=t&action=-1&new_role=editor&users[]=2",
        "s=&_wpnonce=t&action=-1&delete_all=1",
        "s=&action=-1&a=1;_wpnonce=t",
        "s=&action=-1&token=t&_csrf=t",
        "s=&_wpnonce=t",
        "_wpnonce=t&action=",
    ],
)
def test_any_other_get_with_a_token_asks_and_keeps_it(query):
    asked = request(f"GET /list?{query}")
    assert (decide(policy(), asked).tier, asked.http.query) == ("high", query)


def test_a_write_from_the_site_itself_is_not_cross_site():
    for claimed in ("https://app.example.com", "https://www.example.com", "null"):
        assert tier(CARELESS, "POST /x", headers={"Origin": claimed}) == "write"
    local = policy({"match": "POST */**", "tier": "write"}, allow=["localhost:*"])
    tiers = [
        tier(local, "POST /x", origin="http://localhost:1", headers={"Origin": f"http://localhost:{port}"})
        for port in (1, 2)
    ]
    assert tiers == ["write", "high"]


def test_the_speaker_of_a_chat_message_is_no_permission():
    model = policy(rule("POST /v1/chat/completions", "read"))

    def of(body):
        return tier(model, "POST /v1/chat/completions", json=body)

    assert of({"messages": [{"role": name, "content": "Hi"} for name in ("system", "user", "assistant")]}) == "read"
    assert of({"messages": [{"role": "admin"}]}) == "high"
    assert of({"input": {"role": "developer"}}) == "high"
    assert of({"role": "user"}) == "high"


@pytest.mark.threat("broad-write")
@pytest.mark.parametrize(
    "how",
    [
        lambda call: {"body": f"<methodCall><methodName>wp.{call}</methodName></methodCall>", "type": "text/xml"},
        lambda call: {"body": f"<s:Envelope><s:Body>\n<m:{call}/></s:Body></s:Envelope>", "type": "text/xml"},
        lambda call: {"headers": {"SOAPAction": f'"urn:blog#{call}"'}},
        lambda call: {"headers": {"X-Amz-Target": f"Blog_2012.{call}"}},
    ],
)
def test_an_action_outside_the_fields_is_seen(how):
    assert [tier(CARELESS, "POST /rpc", **how(call)) for call in ("GetPost", "DeletePost")] == ["write", "high"]
