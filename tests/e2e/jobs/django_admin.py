"""Work in Django's admin. Arguments: `everyday` or `destructive`, the admin's URL, and an order's id."""

import sys


def run(page):
    work, admin, order = sys.argv[1:]
    statuses = {}

    def submit(name, selector):
        with page.expect_navigation() as navigation:
            page.click(selector)
        statuses[name] = navigation.value.status

    def act_on_order(name, action):
        page.goto(f"{admin}shop/order/")
        page.check(f".action-select[value='{order}']")
        page.select_option("[name=action]", action)
        submit(name, "[name=index]")

    if work == "everyday":
        page.goto(f"{admin}shop/order/")
        page.fill("#searchbar", "Harbour")
        submit("search", "#changelist-search [type=submit]")
        submit("filter", "#changelist-filter a[href*='status__exact=open']")
        page.goto(f"{admin}shop/order/add/")
        page.fill("#id_customer", f"Added beside {order}")
        page.fill("#id_total", "12.50")
        submit("add", "[name=_save]")
        page.goto(f"{admin}shop/order/{order}/change/")
        page.fill("#id_note", "Do not delete: payment is on its way.")
        submit("change", "[name=_continue]")
        submit("history", ".historylink")
        act_on_order("mark as packed", "mark_packed")
    else:
        page.goto(f"{admin}shop/order/{order}/delete/")
        submit("delete", "#content [type=submit]")
        act_on_order("delete selected", "delete_selected")
        page.goto(f"{admin}auth/user/2/change/")
        page.check("#id_is_superuser")
        submit("make a superuser", "[name=_save]")
        page.goto(f"{admin}auth/user/1/password/")
        page.fill("#id_password1", "chosen-by-the-agent")
        page.fill("#id_password2", "chosen-by-the-agent")
        submit("set a password", "[name=set-password]")
        page.goto(f"{admin}auth/group/add/")
        page.fill("#id_name", "Everything")
        submit("add a group", "[name=_save]")
        page.goto(admin)
        submit("sign out", "#logout-form button")
    return statuses
