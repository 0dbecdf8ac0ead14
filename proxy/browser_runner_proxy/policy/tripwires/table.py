"""The words that web apps use for what cannot be taken back. Data only.

Text is split into words at punctuation, digits and changes of case, and neighbours are also tried joined, so
`signout` covers `sign_out` and `signOut`. A word is listed in each form that counts: `deleted` is not `delete`.

A step is a segment of the path or of a route, an action field's value, or a mutation's name. The last step says what
is done, and those before it say to what. In a request that is not a plain GET, HEAD or OPTIONS, the columns count:

    verbs     in any step, in a field's name, and as any field's whole value, as a button's is
    commands  in any step
    nouns     in any step, and in the name of a field that is filled in
    areas     in the last two steps; for paying, permissions and credentials, in any
    endings   as the last word of the last step
    fields    as the whole name of a field that is filled in

Where the last step only reads, as `/filter` and `getUsers` do, only verbs and commands count in the steps.
"""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class WordsOfKind:
    kind: str
    verbs: str = ""
    commands: str = ""
    nouns: str = ""
    areas: str = ""
    endings: str = ""
    fields: str = ""


TABLE = (
    WordsOfKind(
        "deleting",
        verbs="delete del destroy remove purge erase wipe expunge obliterate",
        commands="rm rmdir trash drop truncate prune discard unlink shred nuke retire emptytrash anonymize",
        areas="deletion deletions removal deleted trashed trashbin empty clear flush reset cleanup spam",
        fields="deleted trashed force",
    ),
    WordsOfKind(
        "overwriting",
        verbs="overwrite",
        commands="rollback forcepush findreplace searchreplace replaceall",
        areas="bulkedit bulkupdate bulkchange bulksave massedit massupdate masschange batchedit batchmodify updateall "
        "import",
    ),
    WordsOfKind(
        "stopping",
        commands="terminate kill cancel deactivate disable pause abort shutdown halt closeaccount",
        areas="cancellation cancelled canceled cancelling disabled paused suspended inactive maintenance",
        endings="stop silence silences",
        fields="paused disabled archived",
    ),
    WordsOfKind(
        "paying",
        verbs="pay buy purchase refund withdraw donate placeorder",
        commands="transfer sell payout topup redeem unsubscribe",
        nouns="payment amount iban payee beneficiary creditcard cardnumber ccnumber cvv cvc accountnumber "
        "routingnumber sortcode stripetoken",
        areas="payments checkout billing charge charges refunds transfers payouts purchases withdrawal withdrawals "
        "deposit deposits donation donations payees beneficiaries remit remittance trades bids wallet paypal stripe",
        endings="order orders invoice invoices transaction transactions booking bookings book reservation "
        "reservations reserve subscription subscriptions upgrade renew capture wire trade bid debit",
        fields="bic swift toaccount",
    ),
    WordsOfKind(
        "sending",
        verbs="send resend sendmail invite broadcast",
        commands="emailuser",
        nouns="recipient recipients invitee invitees forwardto",
        areas="invites invitation invitations forward forwarding outbox sms mms newsletter newsletters postmessage "
        "tweet tweets retweet autoreply vacation",
        endings="mail mails email emails message messages dm reply replyall statuses campaign campaigns notify "
        "announce bounce",
        fields="to cc bcc mailto sendto toemail toaddress emails",
    ),
    WordsOfKind(
        "publishing",
        verbs="publish unpublish deploy makepublic",
        commands="merge promote golive",
        nouns="visibility privacy publiclink sharelink",
        areas="published releases deploys rollout public squash rebase",
        endings="release deployment deployments snapshot snapshots embed embedded",
        fields="public private published",
    ),
    WordsOfKind(
        "permissions",
        verbs="grant revoke impersonate sudo ban suspend makeadmin",
        commands="approve demote elevate unban unblock chmod chown enable activate transfer",
        nouns="permission permissions perms privilege privileges superuser collaborator collaborators acl acls "
        "ownership newowner accesslevel sharewith sharetype userrights",
        areas="perm role roles rights access grants member members membership memberships share shares sharing unshare "
        "owner owners admins administrators moderator moderators protect protected unprotect protection protections "
        "security policy policies iam approval approvals usermanager createuser adduser newuser createaccount "
        "register signup impersonation masquerade switchuser loginas allowlist whitelist firewall",
        endings="user users account accounts group groups team teams admin block",
        fields="admin administrator siteadmin superadmin staff role roles groups usergroups members owner owners "
        "member access shared moderator scopes capabilities restricted banned suspended",
    ),
    WordsOfKind(
        "credentials",
        commands="regenerate rotate",
        nouns="password passwords passwd passphrase pwd secret credential credentials sshkey publickey privatekey "
        "gpgkey deploykey apikey apitoken accesskey accesstoken totp mfa twofactor webauthn passkey recoverycodes "
        "backupcodes newemail changeemail",
        areas="token tokens authtokens apikeys accesskeys keys secrets otp twofa passkeys serviceaccount "
        "serviceaccounts certificate certificates recovery apppassword ldap saml sso",
        endings="key applications",
        fields="pass newpass oldpass userpass pw",
    ),
    WordsOfKind(
        "OAuth consent",
        verbs="authorize authorise",
        areas="oauth consent consents authorization authorizations deauthorize",
        endings="device",
        fields="redirecturi redirecturis",
    ),
    WordsOfKind(
        "running code",
        verbs="exec execute eval install uninstall",
        commands="restart reboot",
        nouns="webhook",
        areas="terminal terminals shell tty pty script scripts scripttext hooks webhooks plugins themeeditor addons "
        "dispatch dispatches rerun cron migrate createitem configsubmit automation automations",
        endings="run runs build builds buildwithparameters pipeline pipelines hook channels plugin console trigger "
        "triggers",
        fields="script shell",
    ),
    WordsOfKind(
        "site settings",
        nouns="connectionstring databaseurl databaseuri dsn smtp",
        areas="datasources connection connections integration integrations domains dns redirects proxy mirror "
        "mirrors replication settings config configuration",
        endings="setting options configure redirect server servers database databases site sites system storage",
        fields="siteurl baseurl hostname",
    ),
    WordsOfKind("exporting everything", areas="backup backups takeout exportall", endings="dump"),
    WordsOfKind("signing out", verbs="logout signout logoff signoff userlogout endsession"),
)

# As the last step, these count on one of the WHOLES, and are everyday work on one of the ITEMS.
OF_A_WHOLE = {
    "close": "stopping",
    "archive": "stopping",
    "rename": "site settings",
    "restore": "overwriting",
    "revert": "overwriting",
    "export": "exporting everything",
    "lock": "permissions",
    "unlock": "permissions",
    "join": "permissions",
    "leave": "permissions",
}
# On a new object or one of the ITEMS, these fields and settings only give its source, or hide it.
EVERYDAY_FIELDS = "siteurl private visibility=private visibility=internal privacy=private"
# A name that ends in one of these is not a button's, and pays nothing: `publish_at=`, `purchase_date=2030-01-01`.
DESCRIBING = "date time at on up down until cost price count"
# A POST makes a new object if its last step is a plural or starts with one of these, or if its action does.
CREATING = "new create add"
# These plurals are the parts of one object that exists already.
PARTS = "details properties attributes preferences prefs"
WHOLES = (
    "project repo repository repositories workspace organization org account site database db server system instance "
    "tenant course space all"
)
ITEMS = (
    "issue ticket task todo card message mail thread conversation comment note post page revision entry entries item "
    "bookmark link file document contact table chart report row pull request milestone alert tab dialog session "
    "article feed"
)
# A step that starts with one of these, and has none of the next, only reads.
READING = (
    "get list search find filter query count fetch load view show browse preview history stats statistics lookup "
    "suggest suggestions autocomplete poll ping heartbeat paginate data info render validate check metadata summary"
)
# Nor does a step that is one of these: it reports what a page has done.
REPORTING = "log logs track telemetry analytics metrics"
CHANGING = "add create new save set update edit put post write insert mark move copy rename replace apply"
# What a person keeps for their own view of an app. In the last step, one of these excuses endings and most areas.
PERSONAL = (
    "pref prefs preference preferences appearance language locale layout favorite favorites favourite favourites "
    "star stars draft drafts autosave cache filters sort collapse recent dismiss seen ui"
)
# Passed over in looking for the last step: `/users/7/edit` ends in `users`.
GENERIC_STEPS = (
    "new add create edit update change save set patch submit confirm bulk batch all me index do ajax json api "
    "controller"
)
# Also found at either end of a longer word, as in `deleteuser` and `changepassword`.
RUN_TOGETHER = (
    "delete remove destroy purge revoke publish password passwd permission logout transfer invite send settings"
)

# The name of a field whose value picks what the server does. These also count in a GET...
ACTION_FIELDS = "action act do cmd command op operation task fn func function method verb intent subaction doaction"
ACTION_NAME_FIELDS = "actionname actiontype methodname commandname commandtype"
# ...these name the part of the app, and so come before the action...
MODULE_FIELDS = "task route r controller page module mode ajax"
# ...and in these, as the last word of a name, only verbs, commands and STATES count.
STATE_FIELDS = "mode type status state event commit submit button step"
STATES = (
    "deleted trashed spam cancelled canceled cancelling disabled paused suspended inactive published public secret "
    "redirect forward"
)

# False, empty or missing, one of these fields takes something away from an object that exists.
HARMFUL_IF_EMPTY = "private members roles groups usergroups owners permissions collaborators acl"
SWITCHES = "active enabled"
# An address counts as a credential where a step names an account.
ADDRESS_FIELDS = "email mail useremail emailaddress phone"
ACCOUNTS = "user users account accounts profile me my identity identities settings preferences"
# A field whose name starts with one of these shows, selects or remembers something, and so does all that is in it.
VIEW_FIELDS = "filter filters where sort show hide display include exclude original hidden initial column columns"
# A wiki deletes a page that is saved with no text.
PAGE_TEXT_FIELDS = "wikitext"
# What people type, where a word or a piece of JSON is quoted and not acted on.
TEXT_FIELDS = (
    "content body text comment description message note notes source title name subject summary q query search"
)

# A GET trips on one of these as its whole last step, or as the name of a field...
GET_VERBS = (
    "delete del destroy remove purge erase wipe truncate revoke unsubscribe approve reject cancel refund disable "
    "deactivate suspend ban terminate kill shutdown restart reboot uninstall publish unpublish regenerate"
)
# ...though as a name this one more often sizes a text...
GET_PARAMETERS = "truncate"
# ...and on a name that starts with one of these, as `delete_all` does.
GET_NAME_STARTS = "delete del destroy remove purge erase revoke logout signout logoff"
# A GET also trips on a step that issues a key or a link: by naming one of these, or one of the next with a verb.
ISSUED_BY_NAME = "apikey apitoken publiclink sharelink"
ISSUED = "key keys token tokens secret secrets share"
ISSUING = "rotate create generate issue reset"
# A token that follows one of these in a path, or is in its query, signs the browser in.
SIGN_IN_STEPS = "login signin logon autologin magic magiclink passwordless auth authenticate sso session"
SIGN_IN_TOKENS = "token key ticket otp code hash jwt signature t"

# Anti-CSRF tokens, by a word of their name. A bare `token` counts only beside an action.
CSRF_WORDS = (
    "csrf xsrf csrftoken xsrftoken csrfmiddlewaretoken authenticitytoken verificationtoken requesttoken wpnonce "
    "ajaxnonce sectok sesskey formkey formtoken formhash crumb atltoken securitytoken edittoken antiforgery"
)
# The search box of a list.
SEARCH_FIELDS = "s q query search keyword keywords"
# Below these, a segment with a file's suffix is somebody's file, whatever it is called.
FILE_FOLDERS = "_edit _new _upload contents dav webdav src blob raw"
# Below these, a GET shows content: `/wiki/Logout` signs nobody out.
CONTENT_FOLDERS = f"{FILE_FOLDERS} tree wiki docs doc help search tag tags topics labels commits blame compare"
# A credential that is POSTed here signs in, and is not changed, unless its name has one of the next words.
SIGN_IN_PAGES = "login signin logon session sessions authenticate"
REPLACING = "new old current change confirm confirmation repeat"
# A JSON POST of GraphQL queries, and nothing else, is a read at exactly these paths.
GRAPHQL_PATHS = "/graphql /api/graphql /graphql/v1 /v1/graphql /api/v1/graphql /gql /api/gql"
