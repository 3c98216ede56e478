//! Line plots, as SVG.

use std::path::Path;

use plotters::prelude::*;

/// From Okabe and Ito's palette, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(86, 180, 233), RGBColor(213, 94, 0), RGBColor(230, 159, 0)];

pub struct Axis {
    pub title: &'static str,
    pub log_base: Option<f64>,
    pub label: fn(f64) -> String,
}

impl Axis {
    fn position(&self, value: f64) -> f64 {
        self.log_base.map_or(value, |base| value.max(1e-3).log(base))
    }

    /// The label at a position. A logarithmic axis names whole powers only.
    fn label_at(&self, position: f64) -> String {
        match self.log_base {
            None => (self.label)(position),
            Some(base) if (position - position.round()).abs() < 1e-6 => {
                (self.label)(base.powi(position.round() as i32))
            }
            Some(_) => String::new(),
        }
    }

    fn range(&self, values: impl Iterator<Item = f64> + Clone) -> std::ops::Range<f64> {
        let low = self.position(values.clone().fold(f64::MAX, f64::min));
        let high = self.position(values.fold(0.0, f64::max));
        if self.log_base.is_some() {
            (low + 1e-9).floor() - 0.05..high + 0.4
        } else {
            0.0..high * 1.1
        }
    }
}

pub struct Curve<'a> {
    pub label: &'a str,
    pub points: Vec<(f64, f64)>,
}

pub fn draw(path: &Path, title: &str, x: &Axis, y: &Axis, curves: &[Curve]) -> anyhow::Result<()> {
    let points = curves.iter().flat_map(|curve| &curve.points);
    let canvas = SVGBackend::new(path, (800, 450)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&canvas)
        .caption(title, ("sans-serif", 22))
        .margin(16)
        .x_label_area_size(48)
        .y_label_area_size(72)
        .build_cartesian_2d(x.range(points.clone().map(|p| p.0)), y.range(points.map(|p| p.1)))?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .x_labels(12)
        .label_style(("sans-serif", 16))
        .x_desc(x.title)
        .y_desc(y.title)
        .x_label_formatter(&|&position| x.label_at(position))
        .y_label_formatter(&|&position| y.label_at(position))
        .draw()?;
    for (curve, colour) in curves.iter().zip(COLOURS.into_iter().cycle()) {
        let line = curve.points.iter().map(|point| (x.position(point.0), y.position(point.1)));
        let style = colour.filled().stroke_width(2);
        chart
            .draw_series(LineSeries::new(line, style).point_size(3))?
            .label(curve.label)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    // The legend takes whichever left corner the curves leave free.
    let falls =
        curves.iter().all(|curve| curve.points[0].1 > curve.points[curve.points.len() - 1].1);
    chart
        .configure_series_labels()
        .position(if falls {
            SeriesLabelPosition::LowerLeft
        } else {
            SeriesLabelPosition::UpperLeft
        })
        .label_font(("sans-serif", 16))
        .background_style(WHITE)
        .border_style(BLACK.mix(0.3))
        .draw()?;
    Ok(canvas.present()?)
}
