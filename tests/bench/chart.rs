//! The drains as a bar chart.

const SERIES: [(&str, &str); 3] =
    [("Bellpush", "#2563eb"), ("tuned Node peer", "#94a3b8"), ("plain recipe", "#cbd5e1")];
const LEFT: usize = 200;
const LONGEST_BAR: f64 = 400.0;
const BAR_PITCH: usize = 24;
const GROUP_PITCH: usize = 88;

pub fn svg(drains: &[(&str, [f64; 3])]) -> String {
    let fastest = drains.iter().flat_map(|(_, rates)| *rates).fold(1.0, f64::max);
    let (mut marks, height) = (String::new(), 48 + GROUP_PITCH * drains.len());
    for (group, (service, rates)) in drains.iter().enumerate() {
        let top = 48 + GROUP_PITCH * group;
        marks += &format!("<text x='16' y='{}' font-weight='bold'>{service}</text>\n", top + 15);
        for (index, ((name, colour), rate)) in SERIES.iter().zip(rates).enumerate() {
            let (y, width) = (top + BAR_PITCH * index, (LONGEST_BAR * rate / fastest).ceil() as usize);
            marks += &format!(
                "<text x='{}' y='{2}' text-anchor='end'>{name}</text><rect x='{LEFT}' y='{y}' width='{width}' height='20' fill='{colour}'/>\
                 <text x='{}' y='{2}'>{rate:.0}</text>\n",
                LEFT - 8,
                LEFT + width + 6,
                y + 15
            );
        }
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='670' height='{height}' font-family='sans-serif' font-size='13' fill='#0f172a'>\n\
         <title>Pushes a second</title>\n<rect width='670' height='{height}' fill='white'/>\n\
         <text x='16' y='28' font-size='15' font-weight='bold'>Pushes a second, sent and recorded</text>\n{marks}</svg>\n"
    )
}
