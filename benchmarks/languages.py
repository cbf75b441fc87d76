"""Add three shop intents by their names in several languages, and count what they find.

Every name and text here is model-written, and there are few, so the figures are rough.

    python -m benchmarks.languages
"""

# ruff: noqa: E501
import warnings

import numpy as np
import torch
import transformers

import classgraft as cg
from classgraft.backends.hub import locate
from classgraft.features.words import MULTILINGUAL_ENCODER, TEXT_ENCODER

KNOWN = 4
#: A line per class, the known ones first: its name, then four texts.
LINES = {
    "English": """
refund|I want my money back|When will I be repaid?|Please return the payment|Can you reimburse me?
delivery status|Where is my parcel?|Has it shipped yet?|When will it arrive?|The courier never came
account login|I forgot my password|I can't sign in|My profile is locked|It rejects my username
invoice|Send me the receipt|I need a bill with tax|The bill has a wrong address|Where is my receipt?
cancel order|Please stop my purchase|I no longer want it|Call off what I bought|Cancel it, please
discount coupon|Is there a promo code?|My voucher doesn't work|Any special offers?|How do I get 10% off?
damaged item|The cup came broken|The screen is cracked|It has scratches all over|The shirt is torn
""",
    "Chinese": """
退款|我想把钱要回来|钱什么时候退给我|请把付的款还给我|能给我退钱吗
物流状态|我的包裹到哪了|发货了吗|什么时候能送到|快递员一直没来
账户登录|我忘记密码了|我登不上去|我的账号被锁了|提示用户名不对
发票|请把收据发给我|我需要带税号的票据|票据上的地址错了|我的收据在哪里
取消订单|请撤销我买的东西|我不想要了|刚下的单别发了|请帮我取消
优惠券|有促销码吗|我的代金券用不了|最近有特价活动吗|怎么才能打九折
商品损坏|杯子收到就是碎的|屏幕裂了|上面全是划痕|衬衫破了
""",
    "Arabic": """
استرداد المبلغ|أريد نقودي|متى تعيدون لي المال؟|أرجو إرجاع الدفعة|هل يمكن تعويضي؟
حالة التوصيل|أين طردي؟|هل تم الشحن؟|متى سيصل؟|لم يأت المندوب
تسجيل الدخول|نسيت كلمة المرور|لا أستطيع الدخول|حسابي مقفل|يرفض اسم المستخدم
فاتورة|أرسل لي الإيصال|أحتاج إيصالا ضريبيا|العنوان في الإيصال خطأ|أين إيصالي؟
إلغاء الطلب|أوقفوا عملية الشراء|لم أعد أريده|أريد التراجع عن الشراء|ألغوه من فضلكم
قسيمة خصم|هل يوجد رمز ترويجي؟|الكوبون لا يعمل|هل توجد عروض خاصة؟|كيف أحصل على تخفيض؟
منتج تالف|وصل الكوب مكسورا|الشاشة مشروخة|عليه خدوش كثيرة|القميص ممزق
""",
    "Russian": """
возврат денег|Верните мои деньги|Когда мне вернут оплату?|Прошу вернуть платёж|Возместите мне сумму
статус доставки|Где моя посылка?|Уже отправили?|Когда привезут?|Курьер не приехал
вход в аккаунт|Я забыл пароль|Не могу войти|Мой профиль заблокирован|Не принимает логин
счёт-фактура|Пришлите чек|Нужен счёт с налогом|В счёте неверный адрес|Где моя квитанция?
отмена заказа|Остановите покупку|Я больше не хочу это|Я передумал покупать|Отмените, пожалуйста
купон на скидку|Есть промокод?|Мой ваучер не работает|Есть ли акции?|Как купить подешевле?
повреждённый товар|Чашка пришла разбитой|Экран треснул|Он весь в царапинах|Рубашка порвана
""",
    "German": """
Erstattung|Ich will mein Geld|Wann zahlt ihr zurück?|Bitte Betrag zurückbuchen|Geld zurück, bitte
Lieferstatus|Wo ist mein Paket?|Schon verschickt?|Wann kommt es an?|Der Bote kam nicht
Anmeldung|Passwort vergessen|Ich komme nicht rein|Mein Profil ist gesperrt|Mein Login geht nicht
Rechnung|Schickt mir den Beleg|Ich brauche eine Quittung|Der Beleg ist falsch|Wo ist mein Beleg?
Bestellung stornieren|Bitte den Kauf stoppen|Ich will es nicht mehr|Kauf abbrechen|Bitte annullieren
Gutschein|Gibt es einen Rabattcode?|Mein Coupon geht nicht|Gibt es Angebote?|Geht es billiger?
Ware kaputt|Die Tasse kam zerbrochen|Das Display ist gesprungen|Alles zerkratzt|Das Hemd hat ein Loch
""",
}
TASKS = {
    language: [line.split("|") for line in lines.strip().splitlines()]
    for language, lines in LINES.items()
}


def fine_tuned(backbone: str, languages: list[str]) -> tuple:
    """Train on the known classes' texts, all but the last of each."""
    texts = [text for name in languages for row in TASKS[name][:KNOWN] for text in row[1:-1]]
    labels = torch.arange(KNOWN).repeat_interleave(3).repeat(len(languages))
    torch.manual_seed(0)
    folder = locate(backbone).folder
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        folder, num_labels=KNOWN
    )
    model.get_input_embeddings().requires_grad_(False)
    groups = [{"params": model.base_model.parameters(), "lr": 3e-5}]
    optimizer = torch.optim.AdamW([*groups, {"params": model.classifier.parameters()}], lr=1e-2)
    model.train()
    for _ in range(40):
        batch = torch.randperm(len(texts))[:12]
        inputs = tokenizer([texts[at] for at in batch], padding=True, return_tensors="pt")
        model(**inputs, labels=labels[batch]).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.eval(), tokenizer


def report(title: str, model: cg.Classifier, language: str) -> None:
    rows = TASKS[language]
    new = model.scores([text for row in rows[KNOWN:] for text in row[1:]])
    known = model.scores([row[-1] for row in rows[:KNOWN]])
    truth = np.arange(KNOWN, len(rows)).repeat(4)
    print(
        f"{title:44} among new {sum(new[:, KNOWN:].argmax(1) + KNOWN == truth):2}/12"
        f"   among all {sum(new.argmax(1) == truth):2}/12"
        f"   known {sum(known.argmax(1) == range(KNOWN))}/4"
        f", before {sum(known[:, :KNOWN].argmax(1) == range(KNOWN))}/4",
        flush=True,
    )


def main() -> None:
    warnings.simplefilter("ignore", cg.ClassgraftWarning)
    transformers.logging.set_verbosity_error()
    names = {language: [row[0] for row in rows] for language, rows in TASKS.items()}
    network, tokenizer = fine_tuned(MULTILINGUAL_ENCODER, list(TASKS))
    for language in TASKS:
        model = cg.load(network, preprocess=tokenizer, classes=names[language][:KNOWN])
        report(f"{language} texts and names", model.add(names[language][KNOWN:]), language)

    network, tokenizer = fine_tuned(TEXT_ENCODER, ["English"])
    model = cg.load(network, preprocess=tokenizer, classes=names["English"][:KNOWN])
    for language in TASKS:
        new = names[language][KNOWN:]
        report(f"English model, {language} names", model.add(new), "English")
        described = dict(zip(new, names["English"][KNOWN:], strict=True))
        report("  with the English name as description", model.add(described), "English")


if __name__ == "__main__":
    main()
