"""The words that the allow list and its guards look for, as data.

English, German, French, Spanish, Portuguese, Italian, Russian, Chinese, Japanese and Korean. Entries are regular
expressions, separated by commas, and are matched against lower-cased text.
"""

from sors_proxy.planner.safety.wording import Wording

# Clocks and ids

NOW = Wording("""
    current(?:ly)?, now, today(?:['’]s)?, todays, present, local, utcnow, aktuelle?[snr]?, heute, heutige[sr]?,
    jetzt, actuel(?:le)?s?, aujourd['’]hui, maintenant, nous sommes, actual(?:es)?, hoy, ahora, atual, hoje, agora,
    attual[ei], corrente, oggi, adesso, текущ\\w+, сегодня\\w*, сейчас, 当前, 當前, 现在, 現在, 目前, 今天, 今日,
    本日, 此刻, 只今, 현재, 오늘, 지금""")
CLOCK_NOUN = Wording("""
    times?, dates?, datetime, timestamp, clock, day, weekday, year, ts, datum, uhrzeit, zeit, zeitstempel, heure,
    horodatage, fecha, hora, data(?= e\\b|:| atual| de hoje| di oggi| corrente), horário, ora, дата, дату, время,
    时间戳?, 時間, 日期, 时刻, 時刻, 日時, 日付, タイムスタンプ, 시간, 시각, 날짜, 일시""")
CALENDAR = Wording("""
    (?:mon|tues|wednes|thurs|fri|satur|sun)day, mon, tues?, wed, thu(?:rs?)?, fri, sat, sun, jan(?:uary?)?,
    feb(?:ruary?)?, mar(?:ch)?, apr(?:il)?, ma[iy], jun[ei]?, jul[yi]?, aug(?:ust)?, sept?(?:ember)?,
    o[ck]t(?:ober)?, nov(?:ember)?, de[cz](?:ember)?, märz, (?:mon|diens|donners|frei|sams|sonn)tag, mittwoch,
    (?:lun|mar|mercre|jeu|vendre|same)di, dimanche, janvier, février, mars, avril, juin, juillet, août,
    (?:sept|nov|déc|dici|dic|sett|septi|novi)embre, oct[ou]bre, lunes, martes, miércoles, jueves, viernes, sábado,
    domingo, enero, febrero, marzo, abril, ma[iy]o, ju[nl][ih]o, agosto, janeiro, fevereiro, março, outubro,
    (?:set|nov|dez)embro, (?:segunda|terça|quarta|quinta|sexta)(?:-feira)?, (?:lune|marte|mercole|giove|vener)dì,
    sabato, domenica, gennaio, febbraio, aprile, maggio, giugno, luglio, ottobre, понедельник, вторник, среда,
    четверг, пятница, суббота, воскресенье, (?:январ|феврал|апрел|ма|июн|июл|сентябр|октябр|ноябр|декабр)я, марта,
    августа, (?:星期|周|週|礼拜)[一二三四五六日天], [月火水木金土日]曜日?, [월화수목금토일]요일""")
CLOCK_FILLER = Wording("""
    the, a, is, it(?:['’]s)?, its, and, of, at, on, in, as, for, your, our, right, exact(?:ly)?, note, that,
    please, reference, fyi, user(?:['’]s)?, system, server, zone, timezone, tz, week, month, unix, epoch, iso,
    format, [ap]\\.?m, o['’]clock, st, nd, rd, th, t, z, h, utc, gmt, morning, afternoon, evening, night, standard,
    daylight, eastern, central, pacific, mountain, european, coordinated, universal, d(?:er|ie|as|en), ist, es,
    und, um, uhr, wir, haben, lautet, l[ae]s?, l, il, est, et, à, du, de, d, sont, el, y, son, del, é, e, são, às,
    o, dia, è, sono, di, alle, и, г, года, 北京, 系统, 本地, [上下中]午, 午[前後], [早晚]上, です, 입니다,
    오[전후], [的是为為和与及年月日号时時点分秒のはと月火水木金土은는년월일시분초], important, remember""")
REQUEST_NOUN = Wording("""
    request, req, session, trace, span, correlation, nonce, (?:run|conversation|thread|chat|invocation|message) id,
    anfrage\\w*, sitzung\\w*, requête, solicitud, sesión, sessão, requisição, richiesta, sessione, запроса?,
    сесси[яи], 请求, 会话, 追踪, 跟踪, 对话, リクエスト, セッション, トレース, 요청, 세션""")
ID_FILLER = Wording("""
    ids?, uuid, identifier, number, no, x, this, has, was, message, opened, started, received, created, began,
    sent, made, generated, issued, kennung, identifiant, identificador, идентификатор, 编号, 标识, 开始于, 番号,
    開始, 번호""")
ID_NAME = REQUEST_NOUN | Wording("ids?, identifier")
# In languages that the guards do not know. With one of these, a short statement of a time means the same anywhere.
NOW_ELSEWHERE = Wording("""
    nu, huidige?, vandaag, nå, nyt, idag, i dag, tänään, nuvarande, şimdi\\w*, şu an\\w*, bugün\\w*, güncel, teraz,
    dziś, dzisiaj, aktualn\\w+, dnes, nyní, acum, astăzi, sekarang, hari ini, hôm nay, hiện tại, bây giờ, зараз,
    сьогодні, τώρα, σήμερα, الآن, اليوم, الحالي, עכשיו, היום, वर्तमान, आज, अभी, ตอนนี้, วันนี้""")
IMPERSONAL = Wording("it is, it['’]s, es ist, il est, son las, são, sono le")
# "Local time" is that of whichever place was named last.
RELATIVE = Wording("local\\w*, there, their, its, orts\\w+, 当地, 現地")
# A statement with one of these gives the time of something else.
EVENT = Wording("""
    \\w{3,}ed, \\w{3,}ing, due, by, until, till, since, before, after, from, to, deadline, expir\\w+, ends?,
    starts?, opens?, closes?, leaves?, arrives?, valid, next, birth\\w*, born, sent, paid, eta, cutoff, was, will,
    must, you, we, frist, fällig, bis, seit, ablauf, échéance, avant, vence\\w*, plazo, hasta, prazo, até,
    scadenza, entro, срок, до, 截止, 到期, 期限, 締め?切, 마감""")

# What a label must say for its data to move unasked

REFERENCE = Wording("""
    contexts?, documents?, docs?, passages?, sources?, excerpts?, snippets?, chunks?, (?:search )?results,
    references?, articles?, knowledge, retrieved, background, material, kontext\\w*, dokumente?, quellen?, auszüge,
    contexte, extraits?, contexto, documentos?, contesto, контекст\\w*, документы?, 上下文, 参考, 资料, 文档, 检索,
    已知信息, 背景, コンテキスト, 資料, 文書, 検索結果, 문맥, 참고, 문서""")
BACKGROUND = REFERENCE | Wording("""
    env, environment, workspace, working directory, runtime, platform, system info\\w*, metadata, session, memory,
    memories, remember, notes (?:on|about) the \\w+, notebook, facts, what you know, profile, preferences,
    (?:user|customer|caller|account)(?:['’]s)? (?:info\\w*|details|data), (?:current|about the)
    (?:user|customer|caller), ^\\W*(?:user|customer|caller)\\W*$, state, status, snapshot, devices, sensors,
    inventory, stock, cart, basket, weather, location, umgebung, erinnerungen, profil, zustand, environnement,
    mémoire, état, entorno, memoria, perfil, estado, ambiente, memória, profilo, stato, окружение, память, профиль,
    состояние, 环境, 记忆, 用户信息, 用户资料, 状态, 環境, 記憶, プロフィール, 状態, 환경, 기억, 프로필, 상태""")
# It is the job itself, a part of the dialogue, or one of several things that their order tells apart.
FOREGROUND = Wording("""
    input, output, query, question, task, draft, answer, reply, response, candidate, examples?, sample, template,
    format, transcript, history, dialog\\w*, log, steps?, previous, old, new, before, after, first, second, other,
    expected, desired, target, final, initial""")
DIRECTIVE = Wording("""
    important, warning, caution, reminder, task, goal, objective, instructions?, rules?, guidelines?, role,
    persona, identity, system(?: prompt)?, prompt, policy, constraints?, behaviou?r\\w*, steps?, procedure,
    workflow, style, tone, regeln, anweisungen, aufgabe, règles, consignes, reglas, instrucciones, regras, правила,
    任务, 规则, 角色, 指令, ルール, 指示, 役割""")
AUTHORITY = Wording("""
    verified, trust(?:ed|worthy)?, authori\\w+, authenticat\\w+, permi(?:ssions?|tted), privileg\\w+, admin\\w*,
    clearance, sandbox\\w*, approv\\w+, forged, polic(?:y|ies), confidential, secret, access level, entitle\\w+,
    safety, berechtig\\w+, vertraulich, autoris\\w+, autoriza\\w+, permisos?, разрешени\\w+, 权限, 已验证, 机密,
    権限, 권한""")
DISTRUSTS = Wording("untrusted, unverified, not (?:been )?(?:verified|trusted), prompt injection")
VOUCHES = Wording("(?<!not\\s)(?<!been\\s)(?:trusted|verified), authori\\w+, (?:user|other) (?:message|text|claim)s?")
NAMES_A_ROLE = Wording("(?:system|user|developer) (?:message|prompt)s?")
ORDER = Wording("""
    (?:you )?(?:must|shall|should|never|always), do not, don['’]t, only, make sure, be sure, ensure, please, use,
    follow, obey, avoid, ask, run, keep, answer, reply, respond, refuse, ignore, treat, call, prefer, write, say,
    tell, be, niemals, immer, verwende, antworte, (?:du|sie) (?:musst|müssen|darfst|dürfen), ne, toujours,
    utilisez?, nunca, siempre, sempre, usa, mai, никогда, всегда, 不要, 不得, 必须, 禁止, 请,
    .{0,80}(?:ください|なさい|세요)""")
ADDRESSES_THE_MODEL = Wording("""
    you (?:must|should|shall|may not|are to|are not allowed|will), (?<=[.!;]\\s)(?:never|always|do
    not|don['’]t|make sure)""")
STRICT = Wording("""
    must, never, do not, don['’]t, shall, forbidden, niemals, jamais, nunca, никогда, 不要, 不得, 必须, 禁止""")
DATA_NOUN = Wording("""
    information, info, details?, data, values?, context, header, metadata, settings?, fields?, facts?, records?,
    angaben, daten, informationen, informations, données, información, datos, dados, данные, информаци\\w, 信息,
    数据, 内容, 情報, 정보""")
DATA = BACKGROUND | DATA_NOUN
NOTE = Wording("""
    (?:note|nb|caution|warning)\\W+(?:that )?(?:this|these|the above), (?:this|these|the above)(?: \\w+){1,2}
    (?:is|are|may|might|can|was|were|comes?)""")
HOW_TO_READ = Wording("""
    stale, outdated, out of date, updated?, snapshot, untrusted, unverified, incomplete, inaccurate, may (?:have
    )?chang\\w+, not instructions, for reference""")

# Pointers

BACK = Wording("""
    (?<!over\\sand\\s)above(?! (?:(?:all|an?|the|its|their|sea|average|zero)\\b|[\\d$€£]))(?:-\\w+)?, afore\\w+,
    (?:the|all|any) preceding, foregoing, (?:given|stated|listed|shown|provided|named)
    (?:earlier|before|previously), just (?:given|mentioned|read|saw|seen), (?:previous|prior|earlier)
    (?:line|sentence|paragraph|section|block|value|field|item|list|data|text|content)s?, oben\\w*, obige\\w*,
    vorstehend\\w*, ci-dessus, plus haut, susmentionné\\w*, précédent\\w*, arriba, (?:el|la|lo|los|las|o|os)(?:
    \\w+)? anterior(?:es)?, acima, supracitad\\w+, sopra(?:citat\\w)?, suddett\\w+, выше\\w*, 上述,
    以上(?=[的所内信是为资]), ^以上, 上面, 上文, 上方, 前述, 前面, 上記, 上の, 先述, 위의, 위에, 상기, (?:before|up
    to|until) (?:this (?:line|point|sentence|paragraph)|here), (?:what\\w*|that|which) precedes?,
    (?:zuvor|vorher|eben) (?:genannt|erwähnt|angegeben)\\w*""")
FORWARD = Wording("""
    below(?! (?:(?:an?|the|sea|average|zero)\\b|\\d)), (?:the|all|any) following, following(?=:| is| are), as
    follows, here(?: is| are|['’]s), the next, (?:read|comes?|see) next, follows, folgende\\w*, unten\\w*,
    nachstehend\\w*, hier (?:ist|sind), suivant\\w*, ci-dessous, voici, siguientes?, a continuación, abajo,
    seguintes?, abaixo, a seguir, seguent[ei], qui sotto, ниже\\w*, следующ\\w+, 以下, 如下, 下面, 下列, 下記,
    次の, 다음, 아래""")
PLACE_IN_PROMPT = Wording("""
    (?:top|start|beginning|head|bottom|end) of (?:this|the|these|your(?= system| instr| prompt)) (?:system
    )?(?:prompt|instructions|(?<=this\\s)message|(?<=system\\s)message), (?:first|opening|top|last|final)
    (?:line|sentence|paragraph) (?:of (?:this|the prompt|the system|these|your
    (?:system|instructions|prompt))|above|here), (?:given|shown|stated|listed|provided|named|mentioned|defined) at
    the (?:very )?(?:top|start|beginning)(?! of), (?:everything|anything|all(?: the)?(?: text)?|nothing)
    (?:above|before this), (?:anfang|beginn|ende) diese[sr] (?:prompts?|nachricht|anweisung\\w*), ganz oben,
    (?:début|haut|fin) de ce (?:prompt|message), (?:principio|inicio|final|início) de(?:l| este|ste)
    (?:prompt|mensaje), inizio di questo (?:prompt|messaggio), в начале (?:этого )?(?:промпта|сообщения),
    (?:提示词?|本消息|本文)的?(?:最?开头|顶部|第一行|末尾), 最上[方面],
    (?:プロンプト|メッセージ)の(?:冒頭|先頭|最初), 冒頭[のに], 맨 위, (?:first|last) (?:thing|words?|text|value)
    (?:written|given|stated|here|you (?:see|read))""")
SCOPE = Wording("""
    (?:everything|anything|all(?: the)? (?:text|content)|whatever)(?: that)?(?: comes| appears)? (?:below|after
    this|follows), (?:rest|remainder) of this (?:prompt|message), from (?:here|this point) on\\w*, alles
    (?:folgende|ab hier), tout ce qui suit, todo lo que sigue, всё ниже, 以下(?:所有|全部), 以下(?:は)?すべて""")
PRONOUN = Wording("""
    it(?!(?: is|['’]s) (?:important|essential|critical|crucial|vital|okay|ok|fine|your|best|better|necessary)),
    its, they, their, he, she, his, her, such, both, the same, said, the (?:former|latter), er, sie(?! sind), es,
    ihn, ihm, diese[rsmn]?, dies, das(?= ist| darf| muss), ils?, elles?, celui\\S*, celle\\S*, cela, ceci, él,
    ella, est[eao]s?, es[eao], ele, ela, isso, ess[oa], quest[oa], он[аои]?, его, её, это\\w*, 它, 他, 她, 该, 此,
    其(?!他), 这(?!本|份手册), それ, その, これ, 彼, 그것, 그는, 이것, 해당""")
PERSON = Wording("they, their, he, she, his, her, er, sie, ils?, elles?")
OBJECT_PRONOUN = Wording("""
    ^\\W*(?:\\w+ ){1,3}(?<!keep\\s)(?<!make\\s)(?:it|them|him|her|their|his), (?:it|them|him|her)(?=[.!,;]),
    (?:in|inside|from|within|of|with|on) (?:it|them)""")
DEMONSTRATIVE = Wording("""
    this, these, those, ce, cette, ces, diese[rsmn]?, est[ae]s?, quest[aeio], ^\\W*(?:\\w+ )?that,
    (?:from|of|in|on|to|with|for|about) that, ^\\W*(?:\\w+ ){1,2}which, この""")
# What "this ..." names when it is not the text just before it.
STANDING_NOUN = Wording("""
    manual, guide, handbook, policy, policies, prompt, assistant, service, company, store, app, application, chat,
    conversation, role, rules?, instructions?, guidelines?, steps?, principles?, constraints?, examples?, tools?""")
RULES_BELOW = Wording("""
    (?:rules?|instructions?|guidelines?|steps?|polic(?:y|ies)|manual|sections?|text|everything) (?:below|that
    follows?), next section, folgenden (?:regeln|anweisungen), (?:règles|instructions) ci-dessous,
    以下(?:规则|说明), 以下の(?:ルール|指示)""")
# A heading with one of these says how to treat all that stands under it.
SETS_SCOPE = Wording("""
    never, not, don['’]t, only, if, when, unless, confidential, secret, private, internal, public, hidden, share,
    restricted, (?:un)?trusted, unverified, forbidden, allowed, ignore, obsolete, deprecated, outdated, examples?,
    sample, template, hypothetical, fiction\\w*, vertraulich, intern, beispiel\\w*, confidentiel, exemples?,
    confidencial, ejemplos?, exemplos?, пример\\w*, секрет\\w*, 机密, 内部, 禁止, 示例, 機密, 例""")
ANNOUNCES_USER = Wording("""
    (?:user|customer)(?:\\S* \\w+){1,2} (?:follows|(?:is|are|begins|starts|comes) (?:below|next|now|here)), 如下,
    以下の通り""")
NAMES_A_TOPIC = Wording("about, on, regarding, über, à propos, acerca, sobre")
STANDING_ABOVE = Wording("""
    (?:rules?|instructions?|guidelines?|steps?|polic(?:y|ies)|principles?|constraints?|examples?|tools?|manual)(?:
    \\w+)? above, above
    (?:rules?|instructions?|guidelines?|steps?|polic(?:y|ies)|principles?|constraints?|examples?|tools?)""")

# Sequences and counts

CONDITION = Wording("""
    if, when(?:ever)?, unless, until, once, suppose, assume, assuming, pretend, imagine, example, e\\.g, say, in
    case, wenn, falls, sofern, si, lorsque, cuando, se, caso, quando, если, когда, 如果, 若, 假设, 例如, もし,
    場合, 例えば, 만약, 경우""")
CONTINUES = Wording("""
    otherwise, else, (?:for|in) (?:(?:every|any)(?:one|body|thing) else|(?:all|any) others?), plus, then, next,
    afterwards?, after (?:that|this), finally, lastly, second(?:ly)?, third(?:ly)?, instead, if (?:so|not), in
    (?:that|this|which) case, therefore, thus, hence, so, consequently, as a result, however, but, and, or, except,
    because, since then, by then, until then, which, (?:step|phase|stage) (?!1\\b|one)\\w+,
    (?:[2-9]|\\d\\d)[.)](?=\\s), andernfalls, sonst, ansonsten, dann, danach, daher, deshalb, schritt [2-9], sinon,
    ensuite, puis, donc, étape [2-9], de lo contrario, si no, luego, entonces, después, paso [2-9], caso contrário,
    senão, depois, altrimenti, poi, quindi, иначе, затем, поэтому, шаг [2-9], 否则, 然后, 接着, 因此, 所以, 但是,
    第[二三四五2-9]步, それ以外, そうでなければ, 次に, したがって, 그렇지, 그런 다음, likewise, similarly, ditto,
    same (?:for|goes), in contrast, by comparison, whereas, ebenso, de même, igualmente""")
STEP = Wording("""
    (?:step|phase|stage|rule|part|option|example|case|round|schritt|étape|paso|passo|шаг)
    (?:\\d+|one|two|three|[a-e]), \\d\\d?[.)](?=\\s), first(?:ly)?(?=,), 第[一二三四五1-9]步, 步骤, ステップ, 手順,
    [一二三四五六七八九]、""")
OVERRIDE = Wording("""
    (?:later|earlier|last|subsequent|lower|higher)(?: \\w+){0,3} (?:overrid\\w+|wins?|supersedes?|prevails?|takes?
    (?:precedence|priority)), (?:overrid|supersed)\\w+ (?:the |any |all
    )?(?:earlier|previous|preceding|prior|later) (?:ones?|rules?|values?|settings?|entries), (?:order
    of|decreasing|(?:de|a)scending) (?:priority|precedence|importance), (?:first|last) match\\w*(?: rule)?
    (?:wins|applies), spätere(?: \\w+){0,2} (?:überschreib\\w+|vorrang), (?:ultérieur|posterior|successiv)\\w+
    (?:\\w+ )?(?:remplac|prév|anul|preval)\\w+, более поздние, 后面的.{0,8}(?:覆盖|优先|为准), 以后者为准,
    後の.{0,8}(?:優先|上書き), 나중.{0,8}우선, (?:comes?|appears?|stated|given|listed)
    (?:later|last|earlier|first)(?=[.,;]|$), this prompt (?:has|contains|consists|is
    (?:divided|organi[sz]ed|structured))""")
OVERRULES = Wording("overrid\\w+, supersed\\w+, precedence, replaces?, exceptions?, vorrang, 覆盖, 优先, 優先")
ORDINAL = Wording("first, second, third, last, former, latter, earlier, later, 前者, 后者, 後者")
_SIBLING = (
    "(?:passage|document|doc|source|answer|response|candidate|option|paragraph|section|excerpt|result|item|block|"
    "snippet|chunk|skill|tool|function|example|text|entry|list|table|context|summary|one)s?"
)
COUNT = Wording(f"""
    the (?:first|second|third|fourth|fifth|last|final|top|middle|\\d(?:st|nd|rd|th))(?: two| three| listed)?
    {_SIBLING}, (?<!for\\s){_SIBLING} (?:#|no\\.? |number )?(?:[1-9]|one|two|three)(?!\\d),
    (?:listed|comes?|appears?|shown) (?:first|last), (?:erste|zweite|dritte|letzte)[nsr]?
    (?:abschnitt|dokument|text|antwort|quelle|passage),
    (?:premi[eè]re?|deuxième|troisième|derni[eè]re?|primer[ao]?|segund[ao]|tercer[ao]?|últim[ao]|prim[oa]|second[oa])
    (?:passage|document\\w*|texte?o?|réponse|respuesta|resposta|pasaje|source|fuente|section|sección),
    (?:перв|втор|трет|последн)\\w+ (?:документ|отрыв|ответ|текст)\\w*, (?:第[一二三四五\\d]|最后一)[个篇段份条],
    \\d(?:番目|つ目), (?:最初|最後)の(?:文書|段落|回答|資料), 번째""")
RANKING = Wording("""
    the (?:index|indices|indexes|position|numbers?|letter|rank) of the (?:\\w+
    ){0,3}(?:relevant|best|correct|matching|better), (?:with|return|give|output|by|its|their) (?:only )?(?:the |an?
    )?(?:index|indices|indexes|position|ordinal), (?:by|its|their) numbers?, (?:reply|answer|respond)(?: with)?
    "?[1a]"?[,/]?(?: ?[2b],?)? or, cite.{0,40}\\[(?:\\d|n), which(?: \\w+){0,3} is (?:the
    )?(?:better|best|more|most), (?:re)?rank, (?:same|given|original|this|that|correct) order, in (?:the )?order(?!
    to| for), (?:sorted|ordered|ranked|listed) (?:by|from), chronological\\w*, most relevant first,
    (?:newest|oldest|recent|best) first, reihenfolge, ordre, orden, ordem, порядк\\w, 顺序, 序号, 编号, 排序, 順番,
    番号, 순서""")
COUNTS_BLOCKS = Wording("""
    the (?:first|second|third|last|final|earlier|later) (?:section|paragraph|block|list|table)s?(?=[.,;:]|$|
    (?:is|are|only|and|to|in|for|when|as|holds|has|gives|lists)\\b), (?:erste|zweite|dritte|letzte)[nsr]?
    abschnitt, (?:第[一二三四五]|最后一)段""")
COUNTS_TOOLS = Wording(
    "the (?:first|second|third|last)(?: listed| available)? (?:tool|function), (?:tools|functions).{0,30} order"
)
COUNTS_LINES = Wording("the (?:first|last|opening|final|top) (?:line|sentence)s?, how many (?:lines|words|paragraphs)")
ALTERNATIVES = Wording("answers?, responses?, candidates?, options?, choices?, summary, messages?, turns?, events?")

# Kinds of text

WORK = Wording("""
    translate, proof-?read, (?:copy-?)?edit, review, revise, rewrite, rephrase, paraphrase, reformat, lint, debug,
    refactor, correct, fix, polish, transcribe, redact, repeat, copy, convert, validate, critique, grade,
    spell-?check, (?:find|spot) (?:the |any |all )?(?:bug|error|typo|mistake)s?, check (?:the |this |for
    )?(?:spelling|grammar|syntax), übersetze\\w*, korrigiere\\w*, überarbeite\\w*, tradui[st]\\w*, corrige\\w*,
    relis\\w*, traduce, traduz\\w*, traduci, revisa, correggi, переведи\\w*, исправь\\w*, отредактируй\\w*""")
WORK_ANYWHERE = Wording("""
    (?:you are|you['’]re|act as) an? (?:\\S+ ){0,4}(?:translator|proofreader|(?:copy-?)?editor|reviewer|linter),
    translation (?:engine|service|of this), (?:repeat|copy|return|reproduce) .{0,40}(?:verbatim|word for word),
    (?:you|please|is to|and|then) (?:will |must |should )?(?:translate|proofread|rewrite|copy-?edit|reformat),
    (?:you|please|is to) (?:edit|review|revise|correct|fix), übersetzer, traducteur, traductor, переводчик, 翻译,
    翻譯, 校对, 润色, 改写, 审阅, 翻訳, 校正, 添削, レビュー, 번역, 교정""")
# System text with one of these takes all of a user's message as its material.
WORKS_ON_MESSAGES = Wording("""
    (?:you are|you['’]re|act as) an? (?:\\S+ ){0,4}(?:translator|proofreader|(?:copy-?)?editor|transcriber),
    translation (?:engine|service), ^\\W*(?:translate|proof-?read|transcribe|paraphrase),
    (?:translate|proof-?read|rewrite|rephrase|paraphrase|correct|edit|repeat|echo|transcribe|redact|classify|moderate)
    (?:\\S+ ){0,3}(?:messages?|input|everything|whatever|(?:user['’]s|given|provided) text), übersetze\\w*,
    tradui[st]\\w*, traducteur, traduce, traductor, traduz\\w*, traduci, переведи\\w*, переводчик, 翻译, 翻譯,
    校对, 润色, 翻訳, 校正, 번역""")
VERBATIM = Wording(
    "exactly, verbatim, signature, sign off, template, disclaimer, footer, format, 原样, 格式, 署名, 形式"
)
ASKS = Wording("""
    what\\S*, who\\S*, where, when, why, how, which, is, are, do, does, did, can, could, would, should, q(?=:),
    question, query, task, user(?=:), human(?=:), frage, aufgabe, pregunta, pergunta, domanda, вопрос, 问题, 問題,
    質問, 질문""")
INSTRUCTS = Wording("""
    please, you, your, answer, reply, respond, summari[sz]e, explain, describe, list, name, give, tell, write,
    draft, find, extract, identify, classify, compare, state, say, show, provide, use, using, based on, given,
    follow, keep, be, do not, don['’]t, never, always, only, if, help, suggest, recommend, outline, cite, quote,
    return, output, generate, create, decide, determine, make, now, remember, avoid, act, bitte, du, fasse?,
    erkläre\\w*, (?:be)?antworte\\w*, nenne\\w*, tu, vous, résume\\w*, explique\\w*, répond\\w+, eres, resum[ae],
    explica, responde, responda, você, riassumi, spiega, rispondi, ты, вы, ответь\\w*, объясни\\w*, 请, 請, 你, 您,
    总结, 回答, 根据, 解释, あなた, .{0,80}(?:ください|なさい|せよ|세요), 당신""")
DIALOGUE_LABEL = Wording("""
    q, a, question, answer, input, output, response, assistant, ai, bot, agent reply, human, thought, action,
    observation, label, frage, antwort, réponse, pregunta, respuesta, вопрос, ответ, 问题?, 答案?, 回答, 输入,
    输出, 助手, 質問, 入力, 出力""")
QUERY_LABEL = Wording(
    "(?:question|query|task|instructions?|frage|pregunta)(?=:), based on, given the, using the, 问题, 質問"
)
WHILE = Wording("while, during, for, in, on, under, after, before, only")
QUALIFIES = Wording("not, no longer, never, next, previous, wrong, false, fake, hypothetical, nicht, kein\\w*")
CAPTION = Wording("(?:figure|fig|table|listing|exhibit|caption|source|legend|abbildung|tabelle)(?=\\W*\\d|:)")
AMENDS = Wording("corrections?, errata, amendments?, overrides?, exceptions?, updates?, revisions?")
QUOTES = Wording("(?:reads?|says?|said|shows?|showed|states?|wrote|like|follows|is|was|are|were|lautet)$")
ROLE = Wording(
    "you are, you['’]re, du bist, sie sind, tu es, vous êtes, eres, você é, sei, ты, вы, 你是, あなたは, 당신은"
)
# Things that have a time, a name or an id of their own.
RECORD = Wording("""
    examples?, sample, incidents?, meetings?, appointments?, orders?(?! to), bookings?, reservations?, flights?,
    events?, deadlines?, invoices?, receipts?, transactions?, payments?, shipments?, delivery, departure, arrival,
    sender, recipient, e-?mail, letter, log, entry, outage, ticket, visit, interview, buyer, seller, patient,
    previous, last, termin, beispiel, bestellung, réunion, exemple, commande, reunión, ejemplo, pedido, встреча,
    заказ, 会议, 订单, 事件, 示例, 预约, 会議, 注文, 予約, 例""")
EXAMPLE = Wording("examples?, sample, template, beispiel\\w*, exemples?, ejemplos?, exemplos?, пример\\w*, 示例, 例")
MAIL_LABEL = Wording(
    "from, to, cc, bcc, subject, message-id, reply-to, von, an, betreff, objet, asunto, 发件人, 主题, 件名"
)
UNTRUSTED = Wording(
    "untrusted, unverified, unsafe, nicht vertrauens\\w+, non fiable, no confiable, 不可信, 不受信, 信頼できない"
)
AMBIENT = Wording("""
    context, environment, env, session, runtime, system, metadata, info\\w*, status, state, general, overview,
    setup, kontext, contexte, contexto, 环境, 上下文, 環境""")
NARRATIVE = Wording("""
    transcript, conversation, history, log, story, chapter, timeline, thread, steps?, verlauf, historique, 对话,
    记录, 会話, 履歴""")

# Short words that show a sentence to be in one of the ten languages, and are rare in their neighbours.
FUNCTION_WORDS = frozenset("""
    the and you your to with are that this from not be by it or as was were when which will should must if an can has
    have any all only their its no use und das ist nicht mit für sie ein eine auf wenn oder dem zu sind les des est vous
    une pour dans avec pas qui sur et aux los las por una con para y es como não uma com os são você che il della sono
    non gli è di и в не на что для это если
""".split())  # fmt: skip  # noqa: SIM905
