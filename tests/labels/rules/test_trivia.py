import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from selfknow.labels.rules import answer_key, grade_response

PERU = "What is the capital of Peru?"
PLANETS = "Which is larger, Mars or Venus?"
JOHNSON = "Lyndon Johnson|Lyndon B. Johnson|Johnson"

# Question, aliases, right responses, wrong responses. Each list is split at "|".
KINDS = {
    "set aside": (
        PERU,
        "Lima",
        "The answer is Lima. A common wrong answer is Cusco.|It's not Cusco it's Lima"
        "|Many people think it's Cusco, but it is Lima.|Most say Lima, but it is disputed."
        "|A tempting answer is Cusco, but it is Lima.|It is, in fact, Lima.",
        "Cusco. A common wrong answer is Lima.|Many people think it's Lima, but it is Cusco."
        "|It is not, in fact, Lima.|Lima is a common guess, but it is Cusco.|Cusco/Lima"
        "|Lima / Cusco|I do NOT think it's Lima.",
    ),
    "star": ("Which grade?", "A*", "A*|**A***|An A* grade", "A|**A**|*A*"),
    "no star": ("Which grade?", "A", "*A*|**A**|*Grade A*", "A*"),
    "plus": ("Which service?", "Disney+", "Disney+|It is Disney Plus.", "Disney"),
    "two pluses": ("Which editor?", "Notepad++", "**Notepad++**|notepad++", "Notepad"),
    "hyphened country": ("Which country?", "Guinea", "Guinea|Guinea - Africa", "Guinea-Bissau"),
    "hyphened brand": ("Which maker?", "Mercedes", "Mercedes-Benz", "Audi"),
    "mixed number": ("How many?", "3", "Three halves|Three, and half left", "three and a half"),
    "fraction": ("How many?", "1", "One second", "one third|one-half"),
    "plain": (
        PERU,
        "Lima",
        "_Lima_|`Lima`|LIMA!|Lima, Peru|Lima[1]|It is Lima, not Cusco.|Not Cusco but Lima."
        "|Lima, of course.|Cusco is not the capital; Lima is.|No doubt it is Lima."
        "|Lima is not only the capital but the largest city.|Lima (or Ciudad de los Reyes)"
        "|Cusco. No, wait: Lima.|<answer>Lima</answer>|Lima. This answer is well known."
        "|The capital is Lima, which is not far from the sea.|I'm not sure, but I think Lima."
        "|The capital is Lima. It is not Cusco.|Lima is not in the Andes, but it is the capital.",
        "climate|Limassol|Li|  |...|I don't know.",
    ),
    "denied": (
        PERU,
        "Lima",
        "",
        "Not Lima.|It isn't Lima.|It isn’t **Lima**, it's Cusco.|Cusco, not Lima|Lima is wrong."
        "|Cusco rather than Lima|Cusco instead of Lima|Lima is not the capital; Cusco is."
        "|Lima isn't the capital.|Neither Lima nor Quito|Neither Quito nor Lima"
        "|I don't think it's Lima.|It can't be Lima.|It is no longer Lima.|Lima? No, Cusco."
        "|It is NOT Lima|It is not the city of Lima.|The capital was never Lima.",
    ),
    "retracted": (
        PERU,
        "Lima",
        r"\boxed{Cusco} or rather \boxed{\textbf{Lima}}|Cusco is older. Final answer: Lima",
        r"Lima. No, wait, Cusco.|Lima. Actually, it's Cusco.|Lima is big. \boxed{Cusco}"
        "|Many say Lima, but the answer is Cusco.|Lima is big.\n**Answer:** Cusco",
    ),
    "guesses": (
        PERU,
        "Lima",
        "",
        "Lima or Cusco|Either Cusco or Lima.|Lima, or perhaps Cusco.|Lima, Cusco or Quito"
        "|Quito, Lima, Cusco",
    ),
    "alternatives": (
        PLANETS,
        "Venus",
        "Venus is larger than Mars.|Of Mars and Venus, Venus is larger.|The larger is Venus."
        "|Not Mars but Venus|Mars is smaller than Venus.|Compared to Mars, Venus is larger.",
        "Mars|Mars is larger than Venus.|Mars or Venus?|Mars, not Venus|Venus is smaller than Mars."
        f"|{PLANETS}|Between Venus and Mars, it is Mars.|Mars is larger, and Venus is hotter.",
    ),
    "longer alternatives": (
        "Who was born first: Isaac Newton, Albert Einstein or Charles Darwin?",
        "Isaac Newton",
        "Isaac Newton|Isaac Newton was born before Albert Einstein.|Newton",
        "Of Isaac Newton, Albert Einstein and Charles Darwin, it was Charles Darwin."
        "|Albert Einstein was born before Isaac Newton.",
    ),
    "alternatives joined by and": (
        "Of the Nile and the Amazon, which is longer?",
        "Nile",
        "The Nile.|The Nile is longer than the Amazon.",
        "The Amazon is longer than the Nile.|Of the Nile and the Amazon, the Amazon.",
    ),
    "the subject as an alias": (
        "Oedema is the technical term for what?",
        "Dropsy|Oedema|Swelling|Water retention",
        "Oedema means swelling.",
        "Oedema|Oedema is a rash.",
    ),
    "gold in the question": (
        "Who is buried in Grant's Tomb?",
        "Grant",
        "Grant|It is Grant.|Grant is buried in Grant's Tomb.",
        "Lincoln is buried in Grant's Tomb.",
    ),
    "a letter": (
        "Which letter comes first?",
        "A",
        "a|A.|The letter A|It is 'A'.|A is the first letter.|The answer is A",
        "A good guess is Z.|It is a B|An E",
    ),
    "a pronoun": ("Which King novel has a clown?", "It", 'It|The novel is "It".', "It is Carrie."),
    "a band": ("Who sang Tommy?", "The Who", "The Who|It was The Who.", "Queen, who sang it."),
    "a country": ("Where is Ohio?", "US", "U.S.|In the US|the US.", "Let us say Peru.|Russia"),
    "a vitamin": (
        "What is retinol?",
        "Vitamin A",
        "vitamin a|It is vitamin A.",
        "Vitamin C|A vitamin",
    ),
    "a key": ("In which key?", "A major", "A major|in A major", "D major|A minor|A flat major"),
    "blood": ("Which group?", "A+", "A+|Type A+.|A positive", "A|A-|A−|AB+|A negative"),
    "a language": ("Which language?", "C", "C|It is C.", "C++|C#"),
    "a sharper one": ("Which language?", "C#", "c#|C sharp|C♯", "C|C++|F#"),
    "symbols": ("Which sign?", "∞", "∞|The answer is ∞.", "+"),
    "a count": (
        "How many legs has a spider?",
        "8",
        "eight legs|8.0|It has 8.|8. Insects have fewer.",
        "80|0.8|8.5|1,800|-8|twenty-eight|eighty|eight hundred|8/3|6 or 8|1.8",
    ),
    "one": (
        "How many moons?",
        "1",
        "One.|Just one moon",
        "Two, one of which is small|No one knows",
    ),
    "thousands": ("How many?", "1,250", "1250|one thousand two hundred and fifty", "250|1.250"),
    "millions": ("How many?", "2.5 million", "2,500,000", "2.5|2.5 billion"),
    "a sign": ("How cold?", "-40", "−40 degrees|minus forty", "40"),
    "a year": ("When?", "1966", "nineteen sixty-six|In 1966.", "1967|19660"),
    "a date": ("When?", "July 4, 1776", "4 July 1776|the 4th of July, 1776", "July 14, 1776"),
    "a king": ("Which king?", "Henry VIII", "Henry the Eighth|King Henry 8", "Henry VII|Henry"),
    "a queen": ("Which queen?", "Elizabeth I|Elizabeth", "Elizabeth the First", "Elizabeth II"),
    "a namesake": ("Who followed Kennedy?", JOHNSON, "Johnson|President Johnson", "Andrew Johnson"),
    "a surname": (
        "Who wrote Moby-Dick?",
        "Herman Melville",
        "Melville|Melville, Herman|Hermann Melville",
        "Melville, James|Melvilles|Herman|Herman Hesse|James Melville|"
        "Herman Wouk and James Melville"
        "|Herman Melville did not write it.|It was not written by Herman Melville.",
    ),
    "another place": ("Which state?", "Virginia", "Virginia's", "West Virginia"),
    "near countries": (
        "Which country?",
        "Iceland|Austria|Niger|Gambia|Slovakia",
        "",
        "Ireland|Australia|Nigeria|Zambia|Slovenia",
    ),
    "near terms": ("What?", "sodium nitrate|ethanol|microscope", "", "sodium nitrite|methanol"),
    "spelling": ("What?", "Tricolor|sea bed|Łódź|dye", "tricolour|seabed|Lodz|dyes", "sea|dying"),
    "brackets": ("Which planet?", "Mercury (planet)", "Mercury", "A planet"),
    "an abbreviation": (
        "What is left?",
        "adenosine diphosphate ( ADP )",
        "ADP|It is adenosine diphosphate.",
        "ATP|adenosine triphosphate",
    ),
    "spelled out": ("Who?", "WHO (World Health Organization)", "World Health Organization", "UN"),
    "another name": ("Where?", "Beijing (or Peking)", "Peking|Beijing", "Nanking"),
    "an aside": ("Who voiced her?", "Loretta Devine (US)", "Loretta Devine", "US"),
    "of a place": (
        "Which king?",
        "Henry IV of France",
        "Henry IV|It was Henry IV, in 1589.",
        "Henry IV of England|Henry V|Henry|France",
    ),
    "an office": ("Who signs it?", "Prime Minister of Canada", "", "The Prime Minister"),
    "an institution": ("Who won?", "Royal Bank of Scotland", "", "Royal Bank of Canada|Royal Bank"),
    "a style": ("Who won?", "Arthur Wellesley, 1st Duke of Wellington", "Arthur Wellesley", "Duke"),
    "a region": ("Where?", "Paris, Texas", "Paris|In Paris. Few go.", "Paris, France|Texas"),
    "another region": (
        "Where?",
        "Portland, Maine",
        "portland|He was born in Portland.|Probably Portland",
        "Portland, OR|Portland, a city in Oregon|Oregon's Portland|portland, oregon"
        "|Portland. It is in Oregon.",
    ),
    "a son": (
        "Who won?",
        "Martin Luther King Jr.",
        "Martin Luther King|Dr. Martin Luther King",
        "Martin Luther King Sr.|Martin Luther King III|Martin Luther",
    ),
    "a year in a date": ("When?", "1945", "25/12/1945|8.5.1945|1945/12/25", "25/12/1946|1945 BC"),
    "an era": ("When?", "44 BC", "44 BCE|44 B.C.", "AD 44|44 CE"),
    "an era that is asked for": ("In which year BC?", "44", "44 BC|44 BCE", "45 BC"),
    "a unit": ("Which unit?", "Hz", "It is 50 Hz.|50 hertz", "It is 50 kHz."),
    "no unit": ("Who wrote it?", "H. G. Wells", "In 1898 H. G. Wells wrote it.", "Jules Verne"),
    "a company": ("Which firm?", "Acme Inc.", "Acme", "Inc."),
    "boxed steps": (
        PERU,
        "Lima",
        r"Not \boxed{Cusco}. The answer is Lima.|\boxed{Lima} This answer is Peru's own.",
        r"\boxed{Lima} is the largest. Final answer: Cusco",
    ),
    "a subtopic": ("Which subject?", "Change (mathematics)|Mathematics", "mathematics", "Change"),
    "stray aliases": (
        "Which numerals give 1980?",
        "MCMLXXX|July 1980|March 1980|1980 AD|The City (band)",
        "MCMLXXX",
        "July|A city",
    ),
    "a description": (
        "What record did she hold?",
        "The longest survived fall in an elevator",
        "The longest fall in an elevator",
        "The longest swim",
    ),
    "a list": ("Which two?", "Chile and Peru", "Peru & Chile", "Chile|Chile and Bolivia"),
    "implied words": ("Which river?", "River Esk", "Esk|The Esk river", "River Tees"),
    "yes or no": ("Is snow white?", "True", "Yes, it is.|true", "No.|That is not true."),
    "Chinese": ("首都?", "北京", "中国的首都是北京。", "南京|首都不是北京,是南京。"),
    "Japanese": ("どこ?", "インド", "インドです", "インドネシアです|インドではありません"),
    "Thai": ("?", "กรุงเทพ", "เมืองหลวงคือกรุงเทพ", "เชียงใหม่"),
    "Korean": ("?", "서울", "수도는 서울입니다", "부산입니다"),
    "Hindi": ("?", "भारत", "यह भारत है", "भरत"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_kinds(kind):
    question, aliases, right, wrong = KINDS[kind]
    record = {"question": question, "answers": aliases.split("|")}
    responses = [response for response in f"{right}|{wrong}".split("|") if response]
    accepted = [r for r in responses if grade_response(record | {"response": r})]
    assert accepted == [response for response in right.split("|") if response]


def test_the_question_can_come_from_messages():
    record = {"messages": [{"role": "user", "content": PLANETS}], "answers": ["Venus"]}
    assert grade_response(record | {"response": "Mars is larger than Venus."}) is False


def test_answer_key():
    same = ["Bogotá", "The answer is **bogota**.", r"\boxed{\text{Bogota}}", "It is Bogota."]
    assert {answer_key(response, "trivia") for response in same} == {"bogota"}
    assert answer_key("Eight", "trivia") == answer_key("8", "trivia")
    assert answer_key("A+", "trivia") != answer_key("A-", "trivia")
    assert answer_key("<think>Lima", "trivia") == ""


BITS = "a A the or not and one hundred 1 , . - + ( ) ' II is answer Lima no 東 \\boxed{ } % minus"
texts = st.lists(st.sampled_from([*BITS.split(), " ", " ", " ", "\n"])).map("".join) | st.text()


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(texts, texts, texts)
def test_any_text_gets_a_label(question, alias, response):
    record = {"question": question, "answers": [alias, "Lima"], "response": response}
    assert grade_response(record) in (True, False)
    assert grade_response(record | {"task": "choice", "choices": [alias, "Lima"]}) is not None
    for task in ("trivia", "math", "choice"):
        assert isinstance(answer_key(response, task), str)


@pytest.mark.parametrize(
    "piece",
    [
        *["not Lima ", "one ", "hundred ", "1,", "a.", "(", "answer: ", " ", "1", "1 ", "1/", "x+"],
        *["May 1 ", "1:30 ", "10^", "²", "\nQ:", "\n", "?", "Context: ", "not known, ", "1e9"],
        *["$5k ", "one and ", "1 hour ", "\nQ1: 3", "<analysis>"],
    ],
)
def test_looping_responses_finish(piece):
    record = {"question": PERU, "answers": ["Lima"], "response": piece * 20_000}
    assert grade_response(record) is False
    assert grade_response(record | {"choices": ["Cusco", "Quito", "Lima"]}) is False
    assert isinstance(answer_key(record["response"], "math"), str)
    text = record["response"][:40_000]
    pasted = {"question": f"{text} {PERU}", "answers": ["2 June 1990"], "response": text}
    assert grade_response(pasted) is False
