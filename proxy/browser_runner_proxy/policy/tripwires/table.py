"""The tripwire table: the words that web apps use for what cannot be taken back. Data only; see `find.py`.

Text is split into words at punctuation, digits and changes of case, and neighbours are also tried joined, so
`signout` covers `sign_out` and `signOut`. A word is listed in each form that counts: `deleted` is not `delete`.

Where each column counts, in a request that is not a plain GET, HEAD or OPTIONS:

              path      action   field's name   GraphQL mutation   and in a GET
    verbs     yes       yes      yes            yes                as an action
    commands  yes       yes                     yes                as an action
    nouns     yes       yes      if filled in   yes
    areas     yes       yes                     yes
    endings   the end   yes                     the end
    fields                       the whole name, if filled in

A GET that carries an anti-CSRF token has its fields searched as a write's are.
A field of any name also counts as an action when its whole value is a verb, as a button's is.
"""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Row:
    kind: str
    verbs: str = ""
    commands: str = ""
    nouns: str = ""
    areas: str = ""
    endings: str = ""
    fields: str = ""


TABLE = (
    Row(
        "deleting",
        verbs="delete del destroy remove purge erase wipe expunge obliterate",
        commands="rm rmdir trash drop truncate prune discard terminate kill unlink shred nuke retire "
        "emptytrash rollback closeaccount deactivate cancel",
        areas="deletion deletions removal deleted trashed trashbin empty clear flush reset cleanup archive revert "
        "restore overwrite spam forcepush cancellation cancelled canceled",
        fields="deleted trashed force",
    ),
    Row(
        "paying",
        verbs="pay buy purchase refund withdraw donate placeorder",
        commands="transfer sell payout topup redeem unsubscribe",
        nouns="payment amount iban payee beneficiary creditcard cardnumber ccnumber cvv cvc accountnumber "
        "routingnumber sortcode stripetoken",
        areas="payments checkout billing charge charges refunds transfers payouts purchases withdrawal withdrawals "
        "deposit deposits donation donations payees beneficiaries wire remit remittance trade trades bid bids "
        "subscription subscriptions upgrade renew capture wallet debit paypal stripe",
        endings="order orders invoice invoices transaction transactions booking bookings book reservation "
        "reservations reserve plan card cards",
        fields="card bic swift toaccount",
    ),
    Row(
        "sending",
        verbs="send resend sendmail invite broadcast",
        commands="emailuser",
        nouns="recipient recipients invitee invitees",
        areas="invites invitation invitations forward forwarding outbox sms mms smtp newsletter newsletters campaign "
        "campaigns notify announce postmessage tweet tweets retweet submission",
        endings="mail mails email emails message messages dm reply replyall compose statuses",
        fields="to cc bcc mailto sendto toemail toaddress emails",
    ),
    Row(
        "publishing",
        verbs="publish unpublish deploy makepublic",
        commands="merge promote golive",
        nouns="visibility",
        areas="published release releases deploys deployment deployments rollout public squash rebase live",
        endings="tags snapshot snapshots",
        fields="public private published",
    ),
    Row(
        "permissions",
        verbs="grant revoke impersonate sudo ban suspend makeadmin",
        commands="approve demote elevate unban unblock chmod chown disable enable activate transfer",
        nouns="permission permissions perms privilege privileges superuser collaborator collaborators acl acls "
        "ownership newowner accesslevel sharewith sharetype userrights",
        areas="perm role roles rights access grants member members membership memberships share shares sharing unshare "
        "owner owners admins administrators moderator moderators protect unprotect protection protections "
        "security policy policies iam approval approvals usermanager createuser adduser newuser createaccount "
        "register signup impersonation masquerade switchuser loginas allowlist whitelist firewall",
        endings="user users account accounts group groups team teams admin block lock unlock leave join",
        fields="admin administrator siteadmin superadmin grafanaadmin staff role roles groups usergroups members "
        "owner group member access shared moderator scope scopes capabilities prohibitlogin restricted banned "
        "suspended",
    ),
    Row(
        "credentials",
        commands="regenerate rotate",
        nouns="password passwords passwd passphrase pwd secret credential credentials sshkey publickey privatekey "
        "gpgkey deploykey totp mfa twofactor webauthn passkey recoverycodes backupcodes newemail",
        areas="token tokens authtokens apikey apikeys accesskey accesskeys keys secrets otp twofa passkeys "
        "serviceaccount serviceaccounts certificate certificates recovery apppassword ldap saml sso",
        endings="key applications",
        fields="pass newpass oldpass userpass pw pin email mail useremail emailaddress",
    ),
    Row(
        "OAuth consent",
        verbs="authorize authorise",
        areas="oauth consent consents authorization authorizations deauthorize",
        endings="device",
        fields="redirecturi redirecturis",
    ),
    Row(
        "running code",
        verbs="exec execute eval install uninstall",
        commands="restart reboot shutdown",
        nouns="sql webhook",
        areas="terminal terminals shell console tty pty script scripts scripttext hooks webhooks plugin plugins "
        "themeeditor addons dispatch trigger dispatches rerun cron migrate import createitem configsubmit",
        endings="run runs build builds buildwithparameters pipeline pipelines stop hook channels theme themes",
        fields="script shell",
    ),
    Row(
        "site settings",
        areas="datasources connections variables integrations maintenance domains dns",
        endings="settings setting options config configure configuration",
    ),
    Row("signing out", verbs="logout signout logoff signoff userlogout endsession"),
)

# Also found at either end of a longer word, as in `deleteuser` and `changepassword`.
RUN_TOGETHER = "delete remove destroy purge revoke publish password passwd permission logout transfer invite send"

# The last word of a field's name, when its value picks what the server does. These also count in a GET...
ACTION_FIELDS = "action act do cmd command op operation task fn func function method verb intent subaction doaction"
# ...while in a GET these only pick a view or a filter.
WRITE_ACTION_FIELDS = "mode type status state event commit submit button route r controller page module step ajax sql"
# A GET trips on a field whose name starts with one of these, as in `?delete=7`...
GET_FIELD_VERBS = "delete del destroy remove purge erase revoke logout signout logoff"
# ...unless it has one of these words, as the page after a deletion has in `?delete_count=1`...
VIEW_WORDS = "filter count"
# ...and on SQL that starts with one of these.
SQL_VERBS = "delete drop truncate update insert replace alter grant revoke"
# A wiki deletes a page that is saved with no text.
PAGE_TEXT_FIELDS = "wikitext"

# Anti-CSRF tokens, by a word of their name. A bare `token` counts only beside an action.
CSRF_WORDS = (
    "csrf xsrf csrftoken xsrftoken csrfmiddlewaretoken authenticitytoken verificationtoken requesttoken wpnonce "
    "ajaxnonce sectok sesskey formkey formtoken formhash crumb atltoken securitytoken edittoken antiforgery"
)

# The search box of a list. See `list_search.py`.
SEARCH_FIELDS = "s q query search keyword keywords"

# Passed over in looking for the end of a path: `/users/7/edit` ends in `users`.
GENERIC_STEPS = "new add create edit update change save set submit confirm bulk batch all me index do ajax json api"
# Below these, a segment with a file's suffix is somebody's file, whatever it is called.
FILE_FOLDERS = "_edit _new _upload contents dav webdav src blob raw"
# Below these, a GET shows content: `/wiki/Logout` signs nobody out.
CONTENT_FOLDERS = f"{FILE_FOLDERS} tree wiki docs doc help search tag tags topics labels commits blame compare"
# A password sent here signs in; it changes no credential.
SIGN_IN_PAGES = "login signin logon session sessions authenticate"
# What people type, where a word or a piece of JSON is quoted and not acted on.
TEXT_FIELDS = (
    "content body text comment description message note notes source title name subject summary q query search"
)
